from .trees import DecisionTreeRegressionModel as DecisionTreeRegressionModel
from .trees import DecisionTreeRegressor as DecisionTreeRegressor
from .trees import ModelTreeRegressionModel as ModelTreeRegressionModel
from .trees import ModelTreeRegressor as ModelTreeRegressor

from .trees import C45ClassificationModel as C45ClassificationModel
from .trees import C45Classifier as C45Classifier
from .trees import DecisionTreeClassificationModel as DecisionTreeClassificationModel
from .trees import DecisionTreeClassifier as DecisionTreeClassifier
from .trees import ID3ClassificationModel as ID3ClassificationModel
from .trees import ID3Classifier as ID3Classifier

"""The parameters of every classifier."""

from pyspark.ml.param import Params

from mlspark.base.params import Option


class ClassifierParams(Params):
    rawPredictionCol = Option(str, "Column that transform adds for each class's raw score.", "rawPrediction")
    scoreCol = Option(
        str, "Column that transform adds for the score of the positive class, or else of the predicted one.", ""
    )
    positiveLabel = Option(str, "Of two classes, the one that the score is for. Default: the rarer one.")
    classWeight = Option(str, "Factors on the weight of each class's rows: balanced, or as in yes=5,no=1.")
    keepLabelType = Option(
        bool, "Predict in the label's own type even if it holds class indices, for which MLlib predicts doubles.", False
    )


class ProbabilisticParams(ClassifierParams):
    probabilityCol = Option(str, "Column that transform adds for each class's probability.", "probability")
    threshold = Option(
        float, "With two classes, predict the positive one if its probability is at least this.", at_least=0, at_most=1
    )
    thresholds = Option(
        list[float], "One value per class. The class of the highest probability / threshold is predicted."
    )

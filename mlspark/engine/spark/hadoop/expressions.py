"""Functions for executors' JVMs, built as Catalyst expressions that call Java methods by reflection.

They are mapped over an RDD, so no query is planned. A type is a qualified class name, or the name of a Spark SQL type
such as `Long`, which stands for Java's `long`, or `Binary`, for `byte[]`.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from pyspark.sql import SparkSession

from mlspark.engine.spark.jvm import get_class

_CATALYST = "org.apache.spark.sql.catalyst"
_LITERAL_TYPES = {bool: "Boolean", int: "Integer", str: "java.lang.String"}


class ExpressionBuilder:
    def __init__(self, spark: SparkSession) -> None:
        self._get_class = cache(partial(get_class, spark))
        self._get_type = cache(self._create_type)
        self.load_class = self._get_class("java.lang.Class").forName
        self.create_seq = self._get_class("org.apache.spark.api.python.PythonUtils").toSeq
        self.class_tag = self._get_class("scala.reflect.ClassTag").AnyRef()
        self._empty_seq, self._none = self.create_seq([]), self._get_class("scala.Option").empty()

    def create(self, name: str, *arguments: Any) -> Any:
        """Construct the expression class `name`. A list becomes a `Seq`."""
        converted = (self.create_seq(entry) if type(entry) is list else entry for entry in arguments)
        return self._get_class(f"{_CATALYST}.expressions.{name}")(*converted)

    def wrap_object(self, value: Any, type_name: str) -> Any:
        return self.create("Literal", value, self._get_type(type_name))

    def refer_to_element(self, type_name: str) -> Any:
        return self.create("BoundReference", 0, self._get_type(type_name), False)

    def call(self, target: Any, method: str, result_type: str, *arguments: Any) -> Any:
        signature = method, self._get_type(result_type), self._wrap_arguments(arguments), self._empty_seq
        return self.create("objects.Invoke", target, *signature, False, True, False)

    def call_static(self, class_name: str, method: str, result_type: str, *arguments: Any) -> Any:
        signature = self._get_type(result_type), method, self._wrap_arguments(arguments), self._empty_seq
        return self.create(
            "objects.StaticInvoke", self.load_class(class_name), *signature, False, True, False, self._none
        )

    def construct(self, class_name: str, *arguments: Any) -> Any:
        signature = self._wrap_arguments(arguments), self._empty_seq, False, self._get_type(class_name)
        return self.create("objects.NewInstance", self.load_class(class_name), *signature, self._none)

    def bind(self, left: Any, right: Any, build_body: Callable[[Any, Any], Any]) -> Any:
        """Evaluate `left` and `right` once, and then the expression that `build_body` makes of their variables.

        Spark interprets `ZipWith` and all below it. Its generated code could not call a void method.
        """
        create_id = self._get_class(f"{_CATALYST}.expressions.NamedExpression").newExprId
        create_reference = self._get_class("java.util.concurrent.atomic.AtomicReference")
        variables = [
            self.create("NamedLambdaVariable", "value", value.dataType(), False, create_id(), create_reference())
            for value in (left, right)
        ]
        function = self.create("LambdaFunction", build_body(*variables), variables, False)
        arrays = (self.create("CreateArray", [value], False) for value in (left, right))
        return self.create(
            "GetArrayItem", self.create("ZipWith", *arrays, function), self.wrap_object(0, "Integer"), False
        )

    def compile_function(self, element_type: str, build_body: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Return a function from an RDD to the JavaRDD of the expression that `build_body` makes of an element."""
        element = self.refer_to_element(element_type)
        body = self.bind(element, element, lambda variable, _: build_body(variable))
        to_row = self._get_class("org.apache.spark.sql.execution.ObjectOperator").wrapObjectToRow(element.dataType())
        evaluate = self._get_class(f"{_CATALYST}.encoders.ExpressionEncoder$Deserializer")(self.create_seq([body]))
        return lambda rdd: rdd.map(to_row, self.class_tag).map(evaluate, self.class_tag).toJavaRDD()

    def _wrap_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        return [
            self.wrap_object(entry, _LITERAL_TYPES[type(entry)]) if type(entry) in _LITERAL_TYPES else entry
            for entry in arguments
        ]

    def _create_type(self, name: str) -> Any:
        if "." in name:
            return self._get_class("org.apache.spark.sql.types.ObjectType")(self.load_class(name))
        return getattr(self._get_class("org.apache.spark.sql.types.DataTypes"), f"{name}Type")

"""`fitMultiple` for estimators whose fits can share their input, once it is read and packed."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from pyspark.ml import Estimator
from pyspark.sql import DataFrame


class SharingEstimator[M](Estimator[M]):  # type: ignore[type-var]
    """An estimator whose `_fit` opens its input through `_open_shared`."""

    # Set only on the copies that `fitMultiple` fits.
    _shared_fits: _SharedFits | None = None

    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[Any]) -> Iterator[tuple[int, M]]:
        """Return a thread-safe iterator of (index, model), with the model that `fit` returns for `paramMaps[index]`.

        Maps that agree in the input columns and their encoding share one read of `dataset`. It stays cached until the
        last model is fitted. A fit that raises does not end the iteration.
        """
        return _SharedFits(self.copy(), dataset, list(paramMaps))

    @contextmanager
    def _open_shared[T](self, key: object, open_value: Callable[[], AbstractContextManager[T]]) -> Iterator[T]:
        """Enter `open_value()`: under `fitMultiple`, once for all the fits that pass an equal `key`."""
        if self._shared_fits is None:
            with open_value() as value:
                yield value
        else:
            yield self._shared_fits.get_or_open(key, open_value)


class _SharedFits(Iterator[tuple[int, Any]]):
    def __init__(self, estimator: SharingEstimator, dataset: DataFrame, param_maps: list[Any]) -> None:
        self._estimator, self._dataset, self._param_maps = estimator, dataset, param_maps
        self._pending_indices, self._unfinished_count = iter(range(len(param_maps))), len(param_maps)
        self._entries: list[tuple[object, Any]] = []
        self._lock, self._exit_stack = threading.RLock(), ExitStack()
        # Also runs if the caller abandons the iterator.
        self._release = weakref.finalize(self, self._exit_stack.close)
        self._release.atexit = False

    def __next__(self) -> tuple[int, Any]:
        with self._lock:
            index = next(self._pending_indices)
        try:
            estimator = self._estimator.copy(self._param_maps[index])
            estimator._shared_fits = self
            return index, estimator.fit(self._dataset)
        finally:
            with self._lock:
                self._unfinished_count -= 1
                if not self._unfinished_count:
                    self._release()

    def get_or_open[T](self, key: object, open_value: Callable[[], AbstractContextManager[T]]) -> T:
        with self._lock:
            for entry_key, value in self._entries:
                if entry_key == key:
                    return value
            value = self._exit_stack.enter_context(open_value())
            self._entries.append((key, value))
            return value

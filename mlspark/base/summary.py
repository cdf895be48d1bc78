"""A model's training summary."""


class HasTrainingSummary[S]:
    """`fit` sets the summary. It is not saved, so a loaded model has none."""

    _summary: S | None = None

    @property
    def hasSummary(self) -> bool:
        return self._summary is not None

    @property
    def summary(self) -> S:
        if self._summary is None:
            raise RuntimeError(f"No training summary available for this {type(self).__name__}")
        return self._summary

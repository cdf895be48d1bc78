"""`RuleBlock`: association rules as arrays of item indices and counts."""

from typing import NamedTuple

import numpy as np

from mlspark.fpm.sets import SetArray


class RuleBlock(NamedTuple):
    antecedents: SetArray
    consequents: SetArray
    # The number of baskets that contain both sides, the antecedent, and the consequent.
    counts: np.ndarray
    antecedent_counts: np.ndarray
    consequent_counts: np.ndarray

    @classmethod
    def concat(cls, parts: list[RuleBlock]) -> RuleBlock:
        return cls(
            SetArray.concat([part.antecedents for part in parts]),
            SetArray.concat([part.consequents for part in parts]),
            *(np.concatenate([np.empty(0, np.int64), *(part[field] for part in parts)]) for field in (2, 3, 4)),
        )

    def take(self, rows: np.ndarray) -> RuleBlock:
        rows = rows.astype(np.int64, copy=False)
        return RuleBlock(self.antecedents.take(rows), self.consequents.take(rows), *(side[rows] for side in self[2:]))

"""The imputation model, as `model.json` holds it."""

from dataclasses import asdict
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, model_validator

from ..statistics.imputation import (
    OUTCOME_COLUMNS,
    Column,
    Imputation,
    Regression,
    Scale,
    packed,
    unpacked,
)
from .evidence.records import Record

Square = list[list[float]]


def _has_side(table: Square, side: int) -> bool:
    return {len(table), *map(len, table)} == {side}


class ScaleRecord(Record):
    centre: float
    spread: PositiveFloat
    low: float
    high: float
    shift: float | None
    is_whole: bool


class RegressionRecord(Record):
    input: NonNegativeInt
    is_logistic: bool
    predictors: tuple[NonNegativeInt, ...]
    products: Square
    rows: float = Field(ge=0)
    between: float = Field(ge=0)

    @classmethod
    def of(cls, regression: Regression) -> Self:
        return cls(**asdict(regression) | {"products": unpacked(regression.products).tolist()})

    def restored(self) -> Regression:
        products = packed(np.array(self.products))
        return Regression(
            self.input, self.is_logistic, self.predictors, products, self.rows, self.between
        )


class ImputedColumnRecord(Record):
    regressions: tuple[RegressionRecord, ...] = Field(min_length=1)
    last_level: NonNegativeInt | None
    indicators: tuple[tuple[NonNegativeInt, float], ...]
    priors: tuple[RegressionRecord, ...]

    @classmethod
    def of(cls, column: Column) -> Self:
        regressions = tuple(map(RegressionRecord.of, column.regressions))
        return cls(
            regressions=regressions,
            last_level=column.last_level,
            indicators=column.indicators,
            priors=tuple(map(RegressionRecord.of, column.priors)),
        )

    def restored(self) -> Column:
        regressions = tuple(own.restored() for own in self.regressions)
        return Column(
            regressions,
            self.last_level,
            self.indicators,
            tuple(own.restored() for own in self.priors),
        )


class ImputationRecord(Record):
    scales: tuple[ScaleRecord, ...]
    outcome: tuple[float, PositiveFloat]
    columns: tuple[ImputedColumnRecord, ...]
    products: Square

    @classmethod
    def of(cls, model: Imputation) -> Self:
        return cls(
            scales=tuple(ScaleRecord(**asdict(own)) for own in model.scales),
            outcome=model.outcome,
            columns=tuple(map(ImputedColumnRecord.of, model.columns)),
            products=unpacked(model.products).tolist(),
        )

    def restored(self) -> Imputation:
        scales = tuple(Scale(**dict(own)) for own in self.scales)
        columns = tuple(own.restored() for own in self.columns)
        return Imputation(scales, self.outcome, columns, packed(np.array(self.products)))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        regressions = [own for column in self.columns for own in column.regressions]
        regressions += [own for column in self.columns for own in column.priors]
        places = [own.input for own in regressions] + [c.last_level or 0 for c in self.columns]
        places += [i for column in self.columns for i, _ in column.indicators]
        width = len(self.scales) + OUTCOME_COLUMNS
        if not (
            _has_side(self.products, 1 + width)
            and all(_has_side(own.products, len(own.predictors) + 2) for own in regressions)
            and all(i < width for own in regressions for i in own.predictors)
            and all(i < len(self.scales) for i in places)
        ):
            raise ValueError("the imputation's tables do not match its inputs")
        return self

"""What a net's outputs mean. A task owns the loss that training uses, the decoding and the scores."""

from tidemill.data.features.schema import Schema
from tidemill.tasks.classification import Classification
from tidemill.tasks.regression import Regression

Task = Classification | Regression


def task_of(schema: Schema) -> Task:
    return Classification(schema) if schema.task == "classification" else Regression(schema)

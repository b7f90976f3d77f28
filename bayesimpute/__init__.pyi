from . import datasets as datasets
from .classical.em import em as em
from .errors import ConvergenceWarning as ConvergenceWarning
from .errors import DataError as DataError
from .errors import ImputationWarning as ImputationWarning
from .joint.equation import Equation as Equation
from .joint.equation import Normal as Normal
from .table.column import Column as Column

"""Calibrated click models from logs larger than memory, on a laptop or a Dask cluster."""

from typing import TYPE_CHECKING

from ctr_dask.common.lazy import lazy_exports

if TYPE_CHECKING:  # For type checkers and the import contract, which run nothing.
    from ctr_dask.by_hand import ClickEncoder as ClickEncoder
    from ctr_dask.by_hand import hash_split as hash_split
    from ctr_dask.classifier import ClickClassifier as ClickClassifier
    from ctr_dask.errors import InputError as InputError
    from ctr_dask.generate.ads import generate_ad_log as generate_ad_log
    from ctr_dask.generate.log import generate_log as generate_log
    from ctr_dask.logs.opening import read_log as read_log
    from ctr_dask.predictor import Predictor as Predictor
    from ctr_dask.predictor import load_predictor as load_predictor
    from ctr_dask.settings import Settings as Settings
    from ctr_dask.settings.loading import load_settings as load_settings
    from ctr_dask.workflow.backtesting import backtest as backtest
    from ctr_dask.workflow.comparing import compare as compare
    from ctr_dask.workflow.evaluation import Evaluate_predictor as Evaluate_predictor
    from ctr_dask.workflow.evaluation import evaluate_predictor as evaluate_predictor
    from ctr_dask.workflow.exporting import export as export
    from ctr_dask.workflow.fitting import out_of_core_training as out_of_core_training
    from ctr_dask.workflow.fitting import run as run
    from ctr_dask.workflow.prediction import predict as predict
    from ctr_dask.workflow.profiling import profile as profile
    from ctr_dask.workflow.splitting import create_split as create_split
    from ctr_dask.workflow.tuning import cross_validate as cross_validate
    from ctr_dask.workflow.tuning import tune as tune
    from ctr_dask.workflow.versions import history as history
    from ctr_dask.workflow.versions import rollback as rollback
else:
    __all__, __getattr__ = lazy_exports(
        __name__,
        {
            "by_hand": ["ClickEncoder", "hash_split"],
            "classifier": ["ClickClassifier"],
            "errors": ["InputError"],
            "generate.ads": ["generate_ad_log"],
            "generate.log": ["generate_log"],
            "logs.opening": ["read_log"],
            "predictor": ["Predictor", "load_predictor"],
            "settings": ["Settings"],
            "settings.loading": ["load_settings"],
            "workflow.backtesting": ["backtest"],
            "workflow.comparing": ["compare"],
            "workflow.evaluation": ["Evaluate_predictor", "evaluate_predictor"],
            "workflow.exporting": ["export"],
            "workflow.fitting": ["out_of_core_training", "run"],
            "workflow.prediction": ["predict"],
            "workflow.profiling": ["profile"],
            "workflow.splitting": ["create_split"],
            "workflow.tuning": ["cross_validate", "tune"],
            "workflow.versions": ["history", "rollback"],
        },
    )

"""Calibrated click models from logs larger than memory, on a laptop or a Dask cluster."""

from ctr_dask.common.lazy import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "by_hand": ["ClickEncoder", "hash_split"],
        "settings.loading": ["load_settings"],
        "errors": ["InputError"],
        "generate.log": ["generate_log"],
        "logs.opening": ["read_log"],
        "predictor": ["Predictor", "load_predictor"],
        "settings": ["Settings"],
        "workflow.evaluation": ["Evaluate_predictor", "compare", "evaluate_predictor"],
        "workflow.exporting": ["export"],
        "workflow.fitting": ["out_of_core_training", "run"],
        "workflow.prediction": ["predict"],
        "workflow.profiling": ["profile"],
        "workflow.splitting": ["create_split"],
        "workflow.tuning": ["cross_validate", "tune"],
    },
)

"""What a label may be, and which of River's own checks an estimator of calls must skip."""

from typing import Any

from dialwatch.errors import UserError

# River feeds these opinion polls or web pages, which are rightly refused as calls. Our tests run them on calls.
CHECKS_ON_OTHER_DATA = frozenset(
    {
        "check_bounded_memory_growth",
        "check_clone_is_independent",
        "check_disappearing_features",
        "check_emerging_features",
        "check_learn_one",
        "check_no_state_aliasing_with_input",
        "check_pickling",
        "check_predict_one_before_any_learn",
        "check_predict_one_pure",
        "check_radically_disappearing_features",
        "check_shuffle_features_no_impact",
    }
)


def check_label(y: Any) -> None:
    if y not in (False, True, None):
        raise UserError(f"a label is True for fraud, False for normal or None for unknown, not {y!r}")

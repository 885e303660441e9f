"""What the estimators that take calls share."""

from functools import cached_property
from typing import Any

from dialwatch.records.messages import CallDecoder
from dialwatch.settings import Settings
from dialwatch_core.windows.preview import Preview
from dialwatch_core.windows.windows import Windows


class CallKeeper:
    """Keeps each line's calls. Its decoder and its preview are work space, which a copy makes anew."""

    def _keep_calls(self, settings: Settings) -> None:
        self._dialect = settings.dialect
        self._windows = Windows(settings.shape, settings.criteria.horizon(settings.shape))
        self._decoder = CallDecoder(self._dialect)

    @cached_property
    def _preview(self) -> Preview:
        return Preview(self._windows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_decoder", "_preview")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            {"bare_numbers": None, "dial_prefixes": None} | state, _decoder=CallDecoder(state["_dialect"])
        )

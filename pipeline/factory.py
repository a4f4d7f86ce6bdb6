"""`pipeline_def`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, overload

from headrace.pipeline.arguments import NO_EFFECT, NOT_SUPPORTED
from headrace.pipeline.pipeline import ARGUMENTS, Pipeline, define

_SHADOWED = {"checkpoint", "max_bad_share", "on_error", "output_dtype", "output_layout", "output_ndim"}
Factory = Callable[..., Pipeline]


@overload
def pipeline_def(fn: Callable[..., Any], **defaults: Any) -> Factory: ...
@overload
def pipeline_def(fn: None = None, **defaults: Any) -> Callable[[Callable[..., Any]], Factory]: ...
def pipeline_def(fn: Callable[..., Any] | None = None, **defaults: Any) -> Any:
    """Turn a function that returns nodes into one that returns a `Pipeline` of them.

    It then takes `Pipeline`'s arguments too, as does the decorator. One that the function names goes to both,
    except those on errors, checkpoints and outputs, which a function may well have for its own ends.
    """
    if fn is None:
        return functools.partial(pipeline_def, **defaults)
    own = inspect.signature(fn).parameters

    @functools.wraps(fn)
    def make(*args: Any, **kwargs: Any) -> Pipeline:
        internal = (NO_EFFECT | NOT_SUPPORTED | _SHADOWED) - own.keys()
        settings = {name: kwargs[name] for name in kwargs.keys() & (ARGUMENTS - _SHADOWED | internal)}
        pipeline = Pipeline(**(defaults | settings))
        named = {name: value for name, value in kwargs.items() if name in own or name not in settings}
        define(pipeline, functools.partial(fn, *args, **named))
        return pipeline

    return make

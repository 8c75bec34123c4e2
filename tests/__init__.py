import inspect
from functools import wraps

from jaxtyping import AbstractArray


def check(function):
    """Holds a function to its array shapes while the tests run. mypy sees to the other types."""
    signature = inspect.signature(function)
    shapes = {
        name: hint
        for name, hint in function.__annotations__.items()
        if isinstance(hint, type) and issubclass(hint, AbstractArray)
    }

    @wraps(function)
    def checked(*args, **kwargs):
        values = {**signature.bind(*args, **kwargs).arguments, "return": function(*args, **kwargs)}
        for name in (name for name in shapes if name in values):
            assert isinstance(values[name], shapes[name]), f"{name} is not {shapes[name]}"
        return values["return"]

    return checked if shapes else function

"""What a strategy reaches through `ctx`: the engine's names, its state and its features."""

from collections.abc import Mapping, Sequence

from fbops.compiler import arithmetic
from fbops.compiler.api import ContextApi, Domain
from fbops.compiler.containers import Containers
from fbops.compiler.library import truth
from fbops.compiler.state import Field
from fbops.compiler.values import (
    NONE,
    Array,
    Const,
    Handle,
    Maybe,
    Refusal,
    Value,
    bounds,
    describe,
    integer,
    real,
    scalar,
)
from fbops.errors import suggest

FEATURE_PARAMS_START = "named_features"
"""A C++ constant: how many features are read by name, which is known only at the end."""


class Context:
    def __init__(
        self,
        lists: Containers,
        api: ContextApi,
        fields: Sequence[Field],
        feature_params: Sequence[str],
    ) -> None:
        self.uses: set[str] = set()
        self.largest_arguments: dict[str, int] = {}
        self.features: dict[str, int] = {}
        self._lists = lists
        self._flow = lists.flow
        self._api = api
        self._feature_params = feature_params
        self._state = {
            field.name: Array(f"state.s{k}", field.kind, field.shape, Const(0), in_state=True)
            for k, field in enumerate(fields)
        }

    def attribute(self, owner: Handle, name: str) -> Value:
        if owner.role == "state":
            return self._lists.read(self._field(name))
        if owner.role == "features":
            return self.feature(Const(name))
        if owner.role != "ctx":
            raise Refusal(f"{describe(owner)} has no attribute `{name}`")
        if name in self._api.attributes:
            self.uses.add(name)
            return self._flow.let(f"ctx.{name}()", *bounds(self._api.attributes[name]))
        handles = {"state": Handle("state"), "features": Handle("features")}
        handles |= {method: Handle("method", method) for method in self._api.methods}
        if name not in handles:
            raise Refusal(
                f"ctx has no `{name}`; {suggest(name, [*handles, *self._api.attributes])}"
            )
        return handles[name]

    def assign(self, owner: Value, name: str, value: Value) -> None:
        if owner != Handle("state"):
            raise Refusal(f"`{name}` cannot be set on {describe(owner)}; keep it in ctx.state")
        self._lists.write(self._field(name), value)

    def feature(self, name: Value) -> Value:
        if isinstance(name, Handle) and name.role == "feature param":
            place = f"{FEATURE_PARAMS_START} + {self._feature_params.index(name.name)}"
        elif isinstance(name, Const) and isinstance(name.value, str):
            place = str(self.features.setdefault(name.value, len(self.features)))
        else:
            raise Refusal("a feature's name must be a constant string, or a param annotated `str`")
        return self._flow.let(f"ctx.feature({place})", float)

    def call(self, name: str, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        method = self._api.methods[name]
        defaults = {key: Const(value) for key, value in method.defaults.items()}
        given = bind(f"ctx.{name}", list(method.params), [], defaults, args, keywords)
        codes = [
            # A default may stand for "none", outside the domain.
            self._argument(
                name,
                key,
                given[key],
                bounds(domain)[0] if given[key] is defaults.get(key) else domain,
            )
            for key, domain in method.params.items()
        ]
        if method.faults:
            codes += [str(self._flow.fault_code(method.fault_text)), "fault"]
        self.uses.add(name)
        call = f"ctx.{name}({', '.join(codes)})"
        result: Value = NONE
        if method.returns is None:
            self._flow.emit(f"{call};")
        else:
            result = self._flow.let(call, *bounds(method.returns))
        if method.faults:
            self._flow.leave_if("fault != 0")
        return result

    def acts(self, value: Value) -> bool:
        if isinstance(value, Handle) and value.role == "method":
            return self._api.methods[value.name].acts
        return False

    def result(self, value: Value) -> Value:
        """What the strategy's own `return` gives the engine."""
        if self._api.returns is not None:
            if isinstance(value, Maybe):
                value = self._flow.select(value.is_set, value.number, Const(0))
            return Const(0) if value == NONE else integer(value, "what a strategy returns")
        if value != NONE:
            raise Refusal("on this engine a strategy acts through ctx, and returns nothing")
        return value

    def _field(self, name: str) -> Array:
        if name not in self._state:
            hint = suggest(name, self._state) if self._state else "declare it with state={...}"
            raise Refusal(f"the state has no `{name}`; {hint}")
        return self._state[name]

    def _argument(self, method: str, param: str, value: Value, domain: Domain) -> str:
        if domain is bool:
            return scalar(truth(self._lists, value)).code
        value = self._flow.not_none(value)
        if domain is float:
            return real(value).code
        what = f"`{param}` of ctx.{method}"
        number = integer(value, what)
        _, low, high = bounds(domain)
        if isinstance(domain, tuple):
            allowed = " or ".join(map(str, domain))
            test = " && ".join(f"{number.code} != {each}" for each in domain)
        else:
            allowed, test = f"from {low} to {high}", arithmetic.outside(number, low, high)
        if number.low < number.high:
            if test:
                self._flow.fail_if(test, f"{what} must be {allowed}")
        elif isinstance(domain, tuple | range) and number.low not in domain:
            raise Refusal(f"{what} must be {allowed}, not {number.low}")
        key, largest = f"{method}.{param}", min(number.high, high)
        self.largest_arguments[key] = max(largest, self.largest_arguments.get(key, largest))
        return number.code


def bind(
    function: str,
    positional: Sequence[str],
    keyword_only: Sequence[str],
    defaults: Mapping[str, Value],
    args: Sequence[Value],
    keywords: Mapping[str, Value],
) -> dict[str, Value]:
    """Match the arguments of a call with the parameters of a function."""
    if len(args) > len(positional):
        raise Refusal(f"too many arguments for {function}({', '.join(positional)})")
    names = [*positional, *keyword_only]
    given = dict(zip(positional, args, strict=False))
    for name in keywords:
        if name not in names:
            raise Refusal(f"{function} has no argument `{name}`; {suggest(name, names)}")
        if name in given:
            raise Refusal(f"{function} is given `{name}` twice")
    given = {**defaults, **given, **keywords}
    if missing := [name for name in names if name not in given]:
        raise Refusal(f"{function}({', '.join(names)}) is missing `{missing[0]}`")
    return given

"""A compiled program, and the ways to look inside it."""

from collections.abc import Callable, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from dotfuse.compiler import Compiled
from dotfuse.errors import ArgumentError, DTypeError, UnsupportedError
from dotfuse.program.steps import KernelInfo, Launch, leaves
from dotfuse.reports.account import Account
from dotfuse.runtime.loading.loader import assembly, llvm_ir

if TYPE_CHECKING:
    from dotfuse.hlo.shapes import Structure
    from dotfuse.reports.profile import Profile


class Executable:
    """Call it to run the program.

    `call` is the front end's way to run it. `recipe` is a function and the arguments with which it compiles the program
    again, and is what pickling saves. `tuples` are the structures of the parameters and the result, for `hlo`.
    """

    # With `__call__` as a slot, a call reaches native code without a Python frame.
    __slots__ = ("__call__", "__weakref__", "_recipe", "_tuples", "compiled")
    __call__: Callable[..., Any]

    def __init__(
        self,
        compiled: Compiled,
        call: Callable[..., Any],
        *,
        recipe: tuple[Callable[..., "Executable"], tuple[Any, ...]] | None = None,
        tuples: "tuple[Sequence[Structure] | None, Structure]" = (None, None),
    ) -> None:
        self.compiled, self._recipe, self._tuples = compiled, recipe, tuples
        self.__call__ = call

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        """The kernels in run order. One inside a loop or a chain appears once."""
        return tuple(leaf.info for leaf in leaves(self.compiled.routine.program.steps))

    # The reports are imported on demand, so that a program that only runs does not wait for them.

    def explain(self, profile: "Profile | bool" = False) -> str:
        """What each kernel fuses, why its result is stored, and its plan.

        To add speeds, pass what `profile` gives, or True to measure on random inputs.
        """
        from dotfuse.reports.text import explanation

        return explanation(self.compiled, self._measured(profile))

    def html(self, profile: "Profile | bool" = False) -> str:
        """The same as one self-contained page, with the graph before and after fusion and, if measured, a roofline."""
        from dotfuse.reports.page import page

        return page(self.compiled, self._measured(profile))

    def profile(self, *arrays: Any) -> "Profile":
        """Time each kernel on one array for each parameter of the graph, or on seeded random ones."""
        from dotfuse.reports.profile import measure

        return measure(self.compiled, arrays)

    def hlo(self) -> str:
        """The optimised program as HLO text."""
        from dotfuse.hlo.printer import to_text

        return to_text(self.compiled.graph, *self._tuples)

    def llvm_ir(self) -> str:
        """The LLVM IR of each distinct kernel."""
        return self._listing(llvm_ir, ";")

    def assembly(self) -> str:
        """The assembly of each distinct kernel."""
        return self._listing(assembly, "#")

    def _listing(self, code_of: Callable[..., str], comment: str) -> str:
        steps, target = self.compiled.routine.program.steps, self.compiled.machine.target
        users: dict[Any, list[str]] = {}
        for number, leaf in enumerate(leaves(steps), 1):
            if isinstance(leaf, Launch):
                users.setdefault(leaf.spec, []).append(str(number))
        return "\n".join(
            f"{comment} kernel {', '.join(numbers)}\n{code_of(spec, target)}" for spec, numbers in users.items()
        )

    def _measured(self, profile: "Profile | bool") -> "Profile | None":
        if not profile:
            return None
        from dotfuse.reports.profile import Profile

        if profile is True:
            return self.profile()
        if not isinstance(profile, Profile):
            raise DTypeError(f"profile must be True, False or what profile() gave, not {type(profile).__name__}")
        if len(profile.timings) != len(self.kernels):
            raise ArgumentError(f"the profile has {len(profile.timings)} kernels, and this has {len(self.kernels)}")
        return profile

    def __reduce__(self) -> tuple[Any, ...]:
        if self._recipe is None:
            raise UnsupportedError("this executable cannot be pickled", hint="Pickle the function that it came from.")
        return self._recipe

    def __repr__(self) -> str:
        from dotfuse.reports.outline import headline

        return f"<dotfuse.Executable {headline(self.compiled)}>"

    def _repr_html_(self) -> str:
        from dotfuse.reports.page import summary

        return summary(self.compiled)


class SplitExecutable(Executable):
    """A function whose Python code runs at each call, with compiled parts between its breaks."""

    __slots__ = ("_account", "_parts")

    def __init__(self, account: Account, call: Callable[..., Any], recipe: Any) -> None:
        self._account, self._recipe, self._tuples = account, recipe, (None, None)
        self._parts = [Executable(part, part.routine.call) for part in {id(p): p for p in account.parts}.values()]
        self.__call__ = call

    @property
    def compiled(self) -> Compiled:  # type: ignore[override]
        if len(self._parts) != 1:
            cause = f"this needs one program, and {self._account.name} runs in {len(self._parts)} compiled parts"
            raise UnsupportedError(cause, hint="explain() says where it is split.")
        return self._parts[0].compiled

    @property
    def kernels(self) -> tuple[KernelInfo, ...]:
        return tuple(kernel for part in self._parts for kernel in part.kernels)

    def explain(self, profile: "Profile | bool" = False) -> str:
        from dotfuse.reports.text import split_explanation

        return split_explanation(self._account, [part.explain(profile) for part in self._parts])

    def hlo(self) -> str:
        return "\n".join(part.hlo() for part in self._parts)

    def _listing(self, code_of: Callable[..., str], comment: str) -> str:
        return "\n".join(part._listing(code_of, comment) for part in self._parts)

    def __repr__(self) -> str:
        return f"<dotfuse.Executable {self.explain().splitlines()[0]}>"

    def _repr_html_(self) -> str:
        return f"<pre>{escape(self.explain())}</pre>"

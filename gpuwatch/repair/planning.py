"""From a failed report to the steps that mend it. It reads files, and changes nothing."""

from __future__ import annotations

import itertools
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from gpuwatch.model import GpuwatchError
from gpuwatch.repair import installers, inventory, startup, transaction
from gpuwatch.repair.inventory import Inventory
from gpuwatch.system import pythons
from gpuwatch.verify import discovery
from gpuwatch.verify.environments.interpreter import Interpreter, inspect
from gpuwatch.verify.environments.setup import Setup
from gpuwatch.verify.fixes import advice
from gpuwatch.verify.fixes.steps import Fix, Recipe, Step, do
from gpuwatch.verify.report import Check
from gpuwatch.verify.versions import version

_FIND_LIBRARIES = "Have it find its CUDA libraries however it is started"


class CannotMend(Exception):
    """The message says why, and what the user can do."""


@dataclass(frozen=True)
class Plan:
    old: Setup
    recipe: Recipe
    folder: Path
    python: Path  # in that folder
    steps: tuple[Step, ...]
    inventory: Inventory = Inventory()
    conda: str | None = None  # the program
    base: Interpreter | None = None  # that a virtual environment is made from


def _is_conda_base(python: Interpreter) -> bool:
    return python.is_conda and os.path.isdir(python.prefix / "condabin")


def _is_own(python: Interpreter) -> bool:
    """Whether it is an environment, and not a Python that the system or other environments stand on."""
    return python.base != python.prefix or (python.is_conda and not _is_conda_base(python))


def in_place(setup: Setup, fault: Check, recipe: Recipe) -> Plan:
    """Verify's own fix. Raises GpuwatchError where that needs a new environment."""
    python, steps = setup.python, tuple(each for each in fault.plan.steps if not each.is_manual)
    conda = installers.find_conda(python) if any("conda" in each.action for each in steps) else None
    why = ""
    if not _is_own(python):
        why = f"{python.path} is the system's Python or conda's base, which repair never changes"
    elif not steps or any(each.action.startswith("create") for each in steps):
        why = f"this fix needs another Python or conda's libraries, and {python.name} cannot be given them"
    elif not os.access(startup.own_site(python), os.W_OK):
        why = f"you may not write to {startup.own_site(python)}"
    elif conda is None and any("conda" in each.action for each in steps):
        why = f"this fix needs {python.conda_tool}, which was not found"
    if why:
        raise GpuwatchError(f"{why}; leave out --in-place, for a new environment")
    if transaction.is_half_changed(python.prefix) or transaction.is_half_built(python.prefix):
        raise GpuwatchError(f"a repair of {python.prefix} is under way or was cut off; --undo takes it back")
    steps = tuple(map(_at_startup, steps))
    return Plan(setup, recipe, python.prefix, python.path, steps, Inventory(channels=("conda-forge",)), conda)


def _at_startup(step: Step) -> Step:
    """What the printed fix does in one prompt, a repair does for every start."""
    if step.action in ("activate", "drop_library_folders"):
        return Step("add_library_folders", text=_FIND_LIBRARIES)
    if step.action == "set_variable" and step.arguments[0] == "LD_LIBRARY_PATH":
        return Step("add_library_folders", step.arguments[1:], _FIND_LIBRARIES)
    if step.action == "add_library_folders":
        return replace(step, text=_FIND_LIBRARIES)
    return step


def new_environment(setup: Setup, fault: Check, recipe: Recipe, into: Path | None) -> Plan:
    old = setup.python
    needs_conda = old.is_conda or bool(recipe.cudnn and not recipe.wheels)
    base = None if needs_conda else _python_for(old, recipe)
    conda = None if base else installers.find_conda(old)
    if conda is None and base is None:
        raise CannotMend(_what_is_missing(setup, recipe))
    if recipe.cudnn and not (recipe.wheels or recipe.conda):
        raise CannotMend(f"Neither pip nor conda has CUDA {recipe.cuda} with cuDNN {recipe.cudnn}.")
    folder = _checked(into, old) if into else _beside(setup)
    # An import that fails for no known reason may be the fault of any of these.
    packages = inventory.take(setup, recipe, setup.framework.dependencies * (fault.id == "import"))
    from_conda = recipe.conda if conda else ()
    # conda's toolkit lacks the compiler's files, which NVIDIA's wheel has.
    wheels = tuple(each for each in recipe.wheels if not from_conda or "nvcc" in each)
    if conda and (from_conda or not packages.channels):
        packages = replace(packages, channels=tuple(dict.fromkeys([*packages.channels, "conda-forge"])))
    python = f"Python {recipe.python} in {folder}"
    if conda:
        text = f"Make a conda environment with {python}"
        fix = do("create_conda", folder, f"python={recipe.python}", "pip", *from_conda, text=text)
    else:
        fix = do("create_venv", folder, text=f"Make a virtual environment with {python}")
    names = [*packages.conda, *(each.package.name for each in packages.pip)]
    if names:
        fix += do("carry_over", *names, text=f"Carry over {len(names)} other package{'s' * (len(names) > 1)}")
    install = advice.pip_install(replace(recipe, pins=recipe.pins + wheels))
    fix += advice.introduced(f"Install {advice.named(setup, recipe)}", install)
    if packages.pip:
        fix += do("refit", text="Move any package that does not go with it to the nearest version that does")
    fix += do("add_library_folders", text=_FIND_LIBRARIES) + _variables(setup, fault, recipe, folder)
    if setup.package("ipykernel"):
        fix += do("register_kernel", text="Add it to Jupyter's kernels")
    program = "bin/python" if not old.windows else "python.exe" if conda else "Scripts/python.exe"
    return Plan(setup, recipe, folder, folder / program, fix.steps, packages, conda, base)


def _variables(setup: Setup, fault: Check, recipe: Recipe, folder: Path) -> Fix:
    asked = (each.arguments for each in fault.plan.steps if each.action == "set_variable")
    variables = {each[0]: each[1] for each in asked} | recipe.variables
    variables.pop("LD_LIBRARY_PATH", None)
    if variables.pop("XLA_FLAGS", None) or recipe.wheels or not (recipe.finds_libraries or recipe.cudnn):
        nvidia = startup.site_of(folder, recipe.python, setup.python.windows) / "nvidia"
        home = nvidia / ("cu13" if version(recipe.cuda) >= (13,) else "cuda_nvcc")
        variables["XLA_FLAGS"] = advice.xla_data_flag(home)
    return sum((do("set_variable", *each) for each in variables.items()), Fix())


def _python_for(old: Interpreter, recipe: Recipe) -> Interpreter | None:
    """The old one if it suits, or else one of the right version that is on this machine."""
    wanted = version(recipe.python)
    if old.version[:2] == wanted and old.bits == 64:
        return old
    named = shutil.which(f"python{recipe.python}")
    paths = [*discovery.on_this_machine(), *[Path(named or "")] * bool(named)]
    found = (inspect(each) for each in paths if os.path.isfile(each) and "shims" not in each.parts)
    return next((each for each in found if each.version[:2] == wanted and _can_be_a_base(each, old)), None)


def _can_be_a_base(python: Interpreter, old: Interpreter) -> bool:
    """Another environment, or our installer's, may be deleted and take the new one's Python with it."""
    is_32_bit = python.prefix == old.base or python.prefix.name.endswith("-32")
    is_lasting = (
        python.base == python.prefix and not python.is_conda and python.prefix.name != pythons.BUNDLED
    )
    return is_lasting and not (is_32_bit and python.windows)


def _what_is_missing(setup: Setup, recipe: Recipe) -> str:
    miniforge = "Miniforge (https://conda-forge.org/download)"
    if setup.python.is_conda:
        tool = setup.python.conda_tool
        return f"{tool}, which made this environment, was not found. Repair from a prompt where it runs."
    if recipe.cudnn and not recipe.wheels:
        return f"Only conda has CUDA {recipe.cuda}. Install {miniforge}, and repair again."
    how = f" with `winget install --scope user Python.Python.{recipe.python}`" * setup.python.windows
    return (
        f"{advice.named(setup, recipe)} needs a 64-bit Python {recipe.python}, and none was found. Install"
        f" it{how}, or {miniforge}, and repair again."
    )


def _checked(folder: Path, old: Interpreter) -> Path:
    if not transaction.is_free(folder):
        raise GpuwatchError(f"--into needs a new or empty folder, and {folder} is neither")
    if not folder.parent.is_dir():
        raise GpuwatchError(f"--into: there is no folder {folder.parent}")
    if _is_own(old) and folder.resolve().is_relative_to(old.prefix.resolve()):
        raise GpuwatchError(f"--into: {folder} is inside the old environment, which is to stay as it is")
    if not os.access(folder if folder.exists() else folder.parent, os.W_OK):
        raise GpuwatchError(f"--into: you may not write to {folder}")
    return folder


def _beside(setup: Setup) -> Path:
    old, home = setup.python, Path(os.path.expanduser("~"))
    name = old.prefix.name.removesuffix("-gpu") + "-gpu" if _is_own(old) else setup.framework.new_environment
    parent = old.prefix.parent if _is_own(old) else old.prefix / "envs" if old.is_conda else home
    if not os.access(parent, os.W_OK):
        parent = home / ".conda" / "envs" if old.is_conda else home
    folders = (parent / f"{name}{number if number > 1 else ''}" for number in itertools.count(1))
    return next(
        each
        for each in folders
        if each != old.prefix and (not os.path.lexists(each) or transaction.is_half_built(each))
    )

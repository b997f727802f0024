"""Runs the checks that suit an object, and says what is wrong."""

import traceback

from jaxctrl.core.attributes.contract import Attribute
from jaxctrl.core.lm.contract import LanguageModel
from jaxctrl.core.methods.contract import Method
from jaxctrl.errors import JaxctrlError, require
from jaxctrl.evaluation.conformance.of_attributes import AttributeChecks
from jaxctrl.evaluation.conformance.of_methods import MethodChecks
from jaxctrl.evaluation.conformance.of_models import ModelChecks
from jaxctrl.evaluation.conformance.probes import Check

_PARTS = {*vars(LanguageModel), *vars(Attribute), *vars(Method)}


def check_contract(own: LanguageModel | Attribute | Method, model: LanguageModel | None = None) -> None:
    """Runs a model, an attribute or a method on three short texts, and raises one error that names each fault.

    Args:
        own: What is checked. Its settings must be the same for every row.
        model: What an attribute or a method runs on, in float32.
    """
    faults = list(dict.fromkeys(filter(None, map(_fault, _checks(own, model)))))
    require(not faults, "\n- ".join([f"{type(own).__name__} breaks its contract:", *faults]))


def _checks(own: LanguageModel | Attribute | Method, model: LanguageModel | None) -> list[Check]:
    if isinstance(own, LanguageModel):
        return ModelChecks(own).all
    require(
        isinstance(own, Attribute | Method),
        f"Give an object whose class derives from LanguageModel, Attribute or Method, not a {type(own).__name__}.",
    )
    if not isinstance(model, LanguageModel):
        raise JaxctrlError("Give a model to run it on too, such as load_model('gpt2').model.")
    return (AttributeChecks(own, model) if isinstance(own, Attribute) else MethodChecks(own, model)).all


def _fault(check: Check) -> str | None:
    try:
        check()
    except JaxctrlError as error:
        return str(error)
    except Exception as error:  # The user's code may raise anything.
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name in _PARTS]
        where = frames[-1].name if frames else "It"
        return f"{where} raises {traceback.format_exception_only(error)[0].splitlines()[0]}"
    return None

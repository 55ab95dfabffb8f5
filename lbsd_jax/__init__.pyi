"""The public interface: type checkers read it here, and so does the package."""

from .auditing.audit import Audit as Audit
from .auditing.audit import audit as audit
from .benchmarks.preparing import prepare as prepare
from .config import Config as Config
from .core.losses.lbsd import generalization_uncertainty as generalization_uncertainty
from .core.losses.lbsd import mutual_loss as mutual_loss
from .core.losses.lbsd import topk_entropy as topk_entropy
from .core.losses.lbsd import topk_uncertainty as topk_uncertainty
from .core.losses.objectives import bias_product_loss as bias_product_loss
from .core.losses.objectives import learned_mixin_loss as learned_mixin_loss
from .core.losses.objectives import plain_loss as plain_loss
from .core.losses.objectives import reweight_loss as reweight_loss
from .core.methods.base import Heads as Heads
from .core.methods.base import Method as Method
from .core.methods.base import Part as Part
from .core.models.network import Network as Network
from .data.features.extractors.base import Extractor as Extractor
from .data.features.extractors.base import register_extractor as register_extractor
from .errors import Interrupted as Interrupted
from .errors import LbsdError as LbsdError
from .errors import UserError as UserError
from .inference.ask import Answer as Answer
from .inspection.inspect import Inspection as Inspection
from .inspection.inspect import inspect as inspect
from .run import Run as Run
from .run import load as load
from .run import train as train
from .training.backbones.users import register_backbone as register_backbone
from .training.checks import check_backbone as check_backbone
from .training.checks import check_extractor as check_extractor
from .training.comparing.page import write_report as write_report
from .training.methods import register_method as register_method

__version__: str

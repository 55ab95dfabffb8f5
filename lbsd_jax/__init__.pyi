"""The public interface: type checkers read it here, and so does the package."""

from .api.ask import Answer as Answer
from .api.audit import Audit as Audit
from .api.audit import audit as audit
from .api.checks import check_backbone as check_backbone
from .api.checks import check_extractor as check_extractor
from .api.prepare import prepare as prepare
from .api.run import Run as Run
from .api.run import load as load
from .api.training import train as train
from .backbones.users import Network as Network
from .backbones.users import register_backbone as register_backbone
from .config import Config as Config
from .errors import Interrupted as Interrupted
from .errors import LbsdError as LbsdError
from .errors import UserError as UserError
from .features.extractors.base import Extractor as Extractor
from .features.extractors.base import register_extractor as register_extractor
from .losses.lbsd import generalization_uncertainty as generalization_uncertainty
from .losses.lbsd import mutual_loss as mutual_loss
from .losses.lbsd import topk_entropy as topk_entropy
from .losses.lbsd import topk_uncertainty as topk_uncertainty
from .losses.objectives import bias_product_loss as bias_product_loss
from .losses.objectives import learned_mixin_loss as learned_mixin_loss
from .losses.objectives import plain_loss as plain_loss
from .losses.objectives import reweight_loss as reweight_loss
from .methods.base import Heads as Heads
from .methods.base import Method as Method
from .methods.base import Part as Part
from .methods.base import register_method as register_method
from .report.page import write_report as write_report

__version__: str

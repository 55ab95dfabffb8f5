import pytest

from lbsd_jax import UserError
from lbsd_jax.io import hub, limits


@pytest.mark.slow
def test_a_weight_may_be_of_any_size_that_its_file_holds(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    for name in ("IMAGE_FEATURE_BYTES", "FREE_EXPANSION_BYTES"):
        monkeypatch.setattr(limits, name, 100)
    torch.save({"table": torch.ones(50, 4)}, tmp_path / "pytorch_model.bin")
    assert hub.model_weights(str(tmp_path))["table"].sum() == 200
    torch.save({"table": torch.ones(1).expand(50, 4)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(UserError, match="damaged"):
        hub.model_weights(str(tmp_path))

import os

import pytest
from hypothesis import settings

# Tests run in two processes. Idle threads that spin would take the other's core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without it, one of scikit-learn's estimator checks skips.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

# No S3 client may look for credentials on the network.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

pytest_plugins = ["tests.fixtures"]

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def no_airflow_of_the_developers(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AIRFLOW", "LVAD_OPS"))]:
            patch.delenv(name)
        patch.setenv("AIRFLOW_HOME", str(tmp_path_factory.mktemp("unused-airflow")))
        yield


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Settings for a real but tiny network with seeded weights: no download, and quick."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    weights = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), weights)
    return {"backbone": "test_resnet", "weights": weights, "image_size": 32}


@pytest.fixture(scope="session")
def small(tiny):
    """Settings that train a detector on the tiny network in a second."""
    # Its random weights do no better than chance on pseudo-defects.
    return {**tiny, "image_size": 64, "samples": 60, "steps": 60, "min_auroc": 0}

import pytest
import torch

from lvad_ops.methods.patch_memory import COMPONENTS, PATCHES_PER_CELL, PROBES, PatchMemory

IMAGES = 5


def distances_in_other_images(queries, own_image, patches, owners):
    """The exhaustive search that the memory stands in for."""
    distances = torch.cdist(queries, patches.float())
    return distances.masked_fill(own_image[:, None] == owners, torch.inf).min(dim=1).values


@pytest.mark.parametrize("count", [30, PROBES * PATCHES_PER_CELL])
def test_a_memory_whose_cells_are_all_searched_is_exact(count):
    generator = torch.Generator().manual_seed(0)
    patches = torch.randn(count, 8, generator=generator).half()
    owners, queries = torch.arange(count) % IMAGES, patches[:20].float()
    memory = PatchMemory.build(patches, owners, generator)

    found = memory.differences(queries, owners[:20]).norm(dim=1)

    exact = distances_in_other_images(queries, owners[:20], patches, owners)
    torch.testing.assert_close(found, exact, atol=1e-3, rtol=0)
    assert memory.differences(queries).abs().max() == 0


def test_the_approximate_search_nearly_always_finds_the_nearest_patch_of_another_image():
    generator, count = torch.Generator().manual_seed(0), 8 * PROBES * PATCHES_PER_CELL
    # Like real features, these vary in far fewer directions than they have channels.
    directions = torch.randn(8, 2 * COMPONENTS, generator=generator)
    noise = 0.1 * torch.randn(count, 2 * COMPONENTS, generator=generator)
    patches = (torch.randn(count, 8, generator=generator) @ directions + noise).half()
    owners, queries = torch.arange(count) % IMAGES, patches[:500].float()
    memory = PatchMemory.build(patches, owners, generator)

    found = memory.differences(queries, owners[:500]).norm(dim=1)

    assert len(memory.state["centres"]) > 4 * PROBES
    assert memory.project(queries).shape[1] < queries.shape[1]
    excess = found / distances_in_other_images(queries, owners[:500], patches, owners) - 1
    # A patch of the query's own image would be nearer than the exact answer.
    assert excess.min() > -1e-3
    # Some misses show that cells were skipped.
    assert 0.9 < (excess < 1e-3).float().mean() < 1
    assert excess.mean() < 0.01
    assert memory.differences(queries).abs().max() == 0

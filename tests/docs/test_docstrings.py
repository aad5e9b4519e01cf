"""Every public name has a docstring with an example, and the example runs."""

import doctest
import inspect

import pytest

import lvad_ops
import lvad_ops.operators

PUBLIC = [
    pytest.param(module, name, id=name)
    for module in (lvad_ops, lvad_ops.operators)
    for name in module.__all__
]


@pytest.mark.parametrize(("module", "name"), PUBLIC)
def test_its_examples_run(module, name, namespace):
    tests = doctest.DocTestFinder().find(getattr(module, name), name, globs={})
    assert any(test.examples for test in tests if test.name == name), f"{name} has no example."
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    report = []
    for test in tests:
        test.globs = namespace
        runner.run(test, out=report.append, clear_globs=False)
    assert not runner.failures, "".join(report)


def test_the_public_methods_have_docstrings():
    classes = filter(inspect.isclass, (getattr(lvad_ops, name) for name in lvad_ops.__all__))
    undocumented = [
        f"{kind.__name__}.{name}"
        for kind in classes
        for name, member in vars(kind).items()
        # An attribute that ends in "_" is a fitted one, which its class describes.
        if name == name.strip("_")
        and (inspect.isroutine(member) or isinstance(member, property))
        and not inspect.getdoc(getattr(kind, name))
    ]
    assert not undocumented

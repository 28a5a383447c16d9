"""Loads a model both with its library and with fatwood, and compares all that a user could tell them apart by."""

import torch

import fatwood as fw


def tensors_of(model):
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


def ties_of(model):
    """For each name, the first one that has the same object, and the first that has the same memory."""
    objects, addresses = {}, {}
    return {
        name: (objects.setdefault(id(tensor), name), addresses.setdefault(tensor.data_ptr() or name, name))
        for name, tensor in tensors_of(model).items()
    }


def assert_same_model(ours, theirs):
    assert type(ours) is type(theirs)
    torch.testing.assert_close(tensors_of(ours), tensors_of(theirs), rtol=0, atol=0)
    assert ties_of(ours) == ties_of(theirs)
    for describe in (
        lambda model: [(name, type(one), one.requires_grad) for name, one in tensors_of(model).items()],
        lambda model: [(name, type(one).__name__, one.training) for name, one in model.named_modules()],
        lambda model: [getattr(one, "name_or_path", None) for one in model.modules()],
        lambda model: dict(model.config) if isinstance(model.config, dict) else model.config.to_dict(),
        lambda model: getattr(model.config, "_attn_implementation", None),
        lambda model: getattr(model, "generation_config", None),
    ):
        assert describe(ours) == describe(theirs)


def both(cls, source, *model_args, **options):
    """Our model and the library's, once they have been found the same."""
    torch.manual_seed(1)
    theirs = cls.from_pretrained(str(source), *model_args, **options)
    torch.manual_seed(1)
    ours = fw.torch.from_pretrained(cls, source, *model_args, **options)
    assert_same_model(ours, theirs)
    return ours, theirs


def scramble(model):
    """Makes every parameter unlike what initialization gives it."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model


def assert_same_step(ours, theirs, arguments):
    """Compares the first output, and the models after a step of training."""
    outputs = []
    for model in (ours, theirs):
        torch.manual_seed(2)
        outputs.append(model(**arguments)[0])
        outputs[-1].float().square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    # A product's last bits may depend on the alignment of its operands.
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(tensors_of(ours), tensors_of(theirs))

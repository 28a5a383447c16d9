"""The same models in fatwood, as `fw.torch.export` writes them, and in other runtimes."""

"""Reading a model's configuration, whose settings may be nested in `text_config` or differ from layer to layer."""

from typing import Any


def layer_configs(model: Any) -> list[Any]:
    """The configuration of each layer of the language model's decoder. There is always at least one.

    Read a layer's settings from these: where the layers differ in one, the model's own configuration raises an error.
    """
    config = model.config.get_text_config(decoder=True)
    if getattr(config, "is_heterogeneous", False):
        return list(config.per_layer_config)
    return [config] * (getattr(config, "num_hidden_layers", None) or 1)


def is_quantised(config: Any) -> bool:
    """Whether the configuration says that the weights are quantised."""
    return any(getattr(part, "quantization_config", None) for part in (config, config.get_text_config(decoder=True)))

"""PyTorch's half of compare_models.lua: writes timm's or transformers' inputs and results to a safetensors file.

    compare_models.py resnet FOLDER PHOTO OUTPUT
    compare_models.py language FOLDER OUTPUT
"""
import sys

import torch
from safetensors.torch import load_file, save_file

PASSAGE = (
    "The keeper of the lighthouse hadn't slept since Tuesday. At 4:15 he climbed the 212 steps again, "
    "wiped the lens, and wrote in the log: “Fog. No ships. Café still closed.”\n\nThen the bell rang, and"
)

MESSAGE = "Explique en deux phrases pourquoi la mer est salée. 🌊"


def continue_greedily(model, ids, count):
    return model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, max_new_tokens=count,
                          eos_token_id=None, pad_token_id=0)[0, ids.shape[1]:]


def run_language_model(folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    ids = torch.tensor([tokenizer(PASSAGE)["input_ids"]])[:, :model.config.max_position_embeddings // 2]
    with torch.no_grad():
        results = {"passage": ids, "float32": model(ids).logits, "greedy": continue_greedily(model, ids, 20)}
        if tokenizer.chat_template:
            results["message"] = torch.tensor(list(MESSAGE.encode()))
            results["chat"] = tokenizer.apply_chat_template(
                [{"role": "user", "content": MESSAGE}], add_generation_prompt=True, return_tensors="pt"
            )["input_ids"]
            results["answer"] = continue_greedily(model, results["chat"], 60)
    results["float64"] = model.double()(ids).logits
    torch.nn.functional.cross_entropy(results["float64"][0, :-1], ids[0, 1:]).backward()
    results["gradient"] = model.get_input_embeddings().weight.grad
    return results


def run_resnet(folder, photo):
    import json

    import timm
    from PIL import Image, ImageOps

    with open(f"{folder}/config.json") as file:
        config = json.load(file)
    width = config["num_features"] // 8
    model = timm.create_model(
        "resnet18", num_classes=config["num_classes"], channels=[width << stage for stage in range(4)]
    ).eval()
    model.load_state_dict(load_file(f"{folder}/model.safetensors"))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(config["pretrained_cfg"]))
    image = transform(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))
    images = torch.stack([image, image.flip(1)])
    with torch.no_grad():
        results = {"images": images, "float32": model(images), "float64": model.double()(images.double())}
    torch.nn.functional.cross_entropy(model.train()(images.double()), torch.tensor([0, 1])).backward()
    results["gradient"] = model.conv1.weight.grad
    return results


if __name__ == "__main__":
    tensors = {"resnet": run_resnet, "language": run_language_model}[sys.argv[1]](*sys.argv[2:-1])
    save_file({name: tensor.detach().contiguous() for name, tensor in tensors.items()}, sys.argv[-1])

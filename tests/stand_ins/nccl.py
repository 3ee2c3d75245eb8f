"""NCCL's demands, made of a gloo group whose ranks each have a stand-in card."""

import pickle
from contextlib import contextmanager
from unittest import mock

import torch
import torch.distributed as dist


@contextmanager
def as_nccl(card):
    """Gives a list, to which the bytes of each pickle that this rank sends or gets are added."""
    pickles = []

    def of_tensor(send):
        def checked(tensor, *args, **kwargs):
            if not (card.holds(tensor) and tensor.is_contiguous()):
                raise RuntimeError("NCCL needs contiguous tensors on the rank's card")
            return send(tensor, *args, **kwargs)

        return checked

    def of_objects(send):
        def checked(objects, *args, **kwargs):
            if torch.cuda.current_device() != card.device.index:
                raise RuntimeError("Duplicate GPU detected: the rank's card is not the current one")
            result = send(objects, *args, **kwargs)
            pickles.append(len(pickle.dumps(objects)))
            return result

        return checked

    objects = ("all_gather_object", "broadcast_object_list", "recv_object_list", "send_object_list")
    with mock.patch.multiple(
        dist,
        get_backend=lambda group=None: "nccl",
        get_backend_config=lambda group=None: "cuda:nccl",
        **{name: of_tensor(getattr(dist, name)) for name in ("broadcast", "recv", "send")},
        **{name: of_objects(getattr(dist, name)) for name in objects},
    ):
        yield pickles

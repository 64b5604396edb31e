"""Every layout."""

from __future__ import annotations

from . import kubeadm, openshift3, openshift4, rancher
from .layout import Layout

NO_LAYOUT = Layout("none", (), {}, {}, ())
# In the order of detection: the others leave files where kubeadm does.
LAYOUTS = {
    layout.name: layout
    for layout in (
        *map(rancher.rancher, rancher.NAMES),
        openshift3.LAYOUT,
        openshift4.LAYOUT,
        kubeadm.kubespray(),
        kubeadm.kubeadm(),
    )
}


def named(name: str) -> Layout:
    return LAYOUTS.get(name, NO_LAYOUT)

"""Burgers' equation on DeepXDE, with Adam and then L-BFGS. The argument is the number of steps of each."""

import os
import sys

os.environ["DDE_BACKEND"] = "tensorflow"
os.environ["TF_USE_LEGACY_KERAS"] = "1"

import deepxde as dde
import numpy as np

STEPS = int(sys.argv[1]) if sys.argv[1:] else 15_000


def burgers(x, u):
    u_x, u_t = dde.grad.jacobian(u, x, j=0), dde.grad.jacobian(u, x, j=1)
    u_xx = dde.grad.hessian(u, x, i=0, j=0)
    return u_t + u * u_x - 0.01 / np.pi * u_xx


domain = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 0.99))
conditions = [
    dde.icbc.DirichletBC(domain, lambda x: 0, lambda _, on_boundary: on_boundary),
    dde.icbc.IC(domain, lambda x: -np.sin(np.pi * x[:, :1]), lambda _, on_initial: on_initial),
]
data = dde.data.TimePDE(domain, burgers, conditions, num_domain=2000, num_boundary=80, num_initial=160)
model = dde.Model(data, dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal"))

model.compile("adam", lr=2e-3)
model.train(iterations=STEPS)
dde.optimizers.set_LBFGS_options(maxiter=STEPS, maxfun=STEPS)
model.compile("L-BFGS")
history, state = model.train()
print("best loss", state.best_loss_train, "after", history.steps[-1], "steps")

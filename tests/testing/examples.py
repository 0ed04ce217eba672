"""Small scenarios, written for one test each."""


def step(name, *actions, accepts=("int",)):
    return {"id": name, "accepts": list(accepts), "actions": list(actions)}


def send(value="same", **more):
    return {"do": "send", "value": value, **more}


def output(value="same", **more):
    return {"do": "yield", "value": value, **more}


def direct(source, target, **more):
    return {"kind": "direct", "from": source, "to": target, **more}


def scenario(executors, edges=(), **more):
    outputs = [executor["id"] for executor in executors if "actions" in executor]
    workflow = {"start": executors[0]["id"], "executors": list(executors), "edges": list(edges), "outputs": outputs}
    return {"id": "example", "workflow": workflow, "input": 1, **more}


def chain(**more):
    return scenario([step("a", send({"add": 1})), step("b", output())], [direct("a", "b")], **more)


def fan(*first_actions):
    """Each of x, y and z yields its own name."""
    leaves = [step(name, *first_actions, output({"const": name})) for name in "xyz"]
    return scenario([step("a", send()), *leaves], [{"kind": "fan_out", "from": "a", "to": list("xyz")}])

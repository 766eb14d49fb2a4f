import pytest

import forgeline as fl

x = fl.Var("x")


def test_halides_names_select_ours_and_say_so():
    ramp = fl.lambda_func(x, x).set_estimates([(0, 100)])
    with pytest.warns(UserWarning, match="'Adams2019' is Halide's"):
        fl.Pipeline(ramp).apply_autoscheduler(fl.get_host_target(), fl.AutoschedulerParams("Adams2019"))

# @package _global_
defaults: [deterministic, _self_]

datamodule:
  capacity: 5e5
  schedule:
    # 40 was tuned on 20 arms. One arm learns more slowly with fewer than 50.
    updates: ${lit_rl.if_equal:${oc.select:env.arms,null},1,50,40}
    warmup_share: null

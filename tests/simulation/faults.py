"""What goes wrong, and when.

Each seed has only some kinds of fault, as in swarm testing: with all of them at once few jobs would get far.
"""

# The chance of each at every opportunity, such as a commit or a message.
_RISKS = {
    "controller crash": 0.02,
    "controller's disk": 0.02,
    "agent crash": 0.01,
    "broken stream": 0.03,
    "repetition": 0.1,
    "delay": 0.03,
    "lost call": 0.1,
    "repeated call": 0.1,
    "slow hook": 0.15,
    "failed hook": 0.04,
    "unkillable process": 0.2,
    "lost srun": 0.1,
}
STORM_SECONDS = 150


class Faults:
    def __init__(self, world):
        self._world = world
        self._chance = chance = world.chance
        self._risks = {kind: risk * chance.choice([0, 0, 1, 2]) for kind, risk in _RISKS.items()}
        blows = [self._partition, self._keeper_loss, self._power_cut, self._agent_kill, self._controller_kill]
        blows += [self._pause, self._clock_jump, self._full_disk, self._gpu_fault]
        for blow in chance.sample(blows, chance.randint(0, 5)):
            for _ in range(chance.randint(1, 3)):
                world.outside.call_later(STORM_SECONDS * chance.random() ** 2, self._deal, blow)
        world.outside.call_later(STORM_SECONDS, self._calm)

    def strikes(self, kind):
        return self._chance.random() < self._risks[kind]

    def latency(self):
        return self._chance.random() * (3 if self.strikes("delay") else 0.005)

    def hook_seconds(self):
        return self._chance.random() * (30 if self.strikes("slow hook") else 0.01)

    def outage(self):
        """Mostly a restart, and sometimes longer than a node may be silent."""
        return self._chance.choice([0.01, 0.5, 0.5, 3, 10, 150]) * self._chance.uniform(0.5, 1)

    def _calm(self):
        self._world.clock.note("faults", "stop")
        self._risks = dict.fromkeys(self._risks, 0)

    def _deal(self, blow):
        blow(self._chance.choice(self._world.machines))

    def _partition(self, _):
        machines, seconds = self._world.machines, self._chance.choice([15, 150]) * self._chance.random()
        for machine in self._chance.sample(machines, self._chance.randint(1, len(machines))):
            machine.cut_off(seconds)

    def _keeper_loss(self, machine):
        machine.lose_keeper()

    def _power_cut(self, machine):
        machine.lose_power(self._chance.uniform(5, 150))

    def _agent_kill(self, machine):
        machine.crash_agent()

    def _controller_kill(self, _):
        self._world.controller.crash()

    def _clock_jump(self, machine):
        host, seconds = self._chance.choice([machine.name, "controller"]), self._chance.uniform(-500, 500)
        self._world.clock.note(host, "has its clock set by", seconds)
        self._world.clock.errors[host] += seconds

    def _full_disk(self, machine):
        machine.fill_disk(self._chance.uniform(1, 60))

    def _gpu_fault(self, machine):
        machine.break_gpu()

    def _pause(self, machine):
        self._chance.choice([machine, self._world.controller]).process.pause(self._chance.uniform(0, 15))

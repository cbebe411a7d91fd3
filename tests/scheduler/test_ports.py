"""The ports of --rendezvous."""


def test_every_task_has_a_port_of_its_own(sim):
    first = sim.submit("-N2 --ntasks-per-node=2 --rendezvous")
    sim.cluster.next_job_id += 9999
    jobs = sim.job(first), sim.job(sim.submit("-w n1 --rendezvous")), sim.job(sim.submit("-w n1"))
    assert [[worker.node for worker in job.workers] for job in jobs] == [["n1", "n1", "n2", "n2"], ["n1"], []]
    taken = [(job.master_address, job.master_port) for job in jobs]
    taken += [(worker.address, worker.port) for job in jobs for worker in job.workers]
    assert sorted(taken) == sorted(sim.cluster.master_ports)

// Lets a stand-in report what its tasks use. Each keeps busy the part `BUSY` of what it holds.

const INTERVAL = 0.5;
const USUAL = 0.9;
const GPU_MEMORY = 80 * 2 ** 30;
/** GPUs that do nothing are said to have done so for this long. */
const IDLE = "42m";

export function measure(socket, { resources }) {
  const running = new Map();
  socket.on("message", (frame) => {
    for (const { start, acknowledge } of JSON.parse(frame)) {
      if (start) running.set(JSON.stringify(start.attempt), task(start));
      if (acknowledge) running.delete(JSON.stringify(acknowledge.attempt));
    }
  });
  const report = () => {
    const tasks = [...running.values()];
    const gpus = Array.from({ length: resources.gpu ?? 0 }, (_, gpu) => device(gpu, tasks));
    const measures = { interval: 20 * INTERVAL, attempts: tasks.map(look), gpus };
    socket.send(JSON.stringify([{ measures }]));
  };
  const timer = setInterval(report, 1000 * INTERVAL).unref();
  socket.on("close", () => clearInterval(timer));
}

function task({ attempt, env, gpus, resources: { cpu = 1, memory = "0Gi", gpu = 0 } }) {
  const bytes = Number.parseFloat(memory) * 2 ** 30;
  const busy = Number(env?.BUSY ?? USUAL);
  // A server believes no idle time that is longer than the run.
  return { attempt, gpus, cpu, bytes, gpu, busy, seconds: busy === 0 ? 3600 : 0 };
}

function look(task) {
  const { attempt, cpu, bytes, gpu, busy } = task;
  // Whole seconds, so that the parts come out exactly.
  task.seconds += 1;
  const time = (held) => Math.round(1000 * task.seconds * held * busy) / 1000;
  const memory = Math.round(bytes * Math.max(0.1, 0.8 * busy));
  return {
    attempt,
    ran_for: task.seconds,
    memory,
    usage: { cpu_time: time(cpu), peak_memory: memory, gpu_time: gpu ? time(gpu) : undefined },
    gpus_idle_for: gpu && busy === 0 ? IDLE : undefined,
  };
}

function device(gpu, tasks) {
  const own = tasks.filter(({ gpus }) => gpus.includes(gpu));
  const busy = Math.min(
    1,
    own.reduce((sum, task) => sum + task.busy * Math.min(1, task.gpu), 0),
  );
  const memory = Math.round(0.8 * busy * GPU_MEMORY);
  return { gpu, busy_percent: Math.round(100 * busy), memory, total_memory: GPU_MEMORY };
}

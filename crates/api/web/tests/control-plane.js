// A Kubernetes control plane, with `allot kube` as its scheduler. Its nodes are only objects.
// The ports are fixed, since `.ci/kubernetes` gives it a network of its own.

import { execFile, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { promisify } from "node:util";
import { Cluster, eventually } from "./cluster.js";

const [API, ETCD, PEERS] = [
  "https://127.0.0.1:6443",
  "http://127.0.0.1:2379",
  "http://127.0.0.1:2380",
];

export class ControlPlane extends Cluster {
  programs = [];

  static async start() {
    const plane = new ControlPlane();
    await plane.startApiServer();
    await plane.serve("127.0.0.1:7420");
    return plane;
  }

  startServer(address) {
    return this.spawn("kube", "--listen", address);
  }

  async startApiServer() {
    const token = randomUUID();
    this.write("tokens", `${token},admin,admin,system:masters`);
    await this.run(`openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate
      -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false`);
    this.env.KUBECONFIG = `${this.folder}/admin`;
    this.env.HOME = this.folder;
    const cluster = { server: API, "certificate-authority": `${this.folder}/certificate` };
    const config = {
      clusters: [{ name: "test", cluster }],
      users: [{ name: "test", user: { token } }],
      contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
      "current-context": "test",
    };
    this.write("admin", JSON.stringify(config));
    this.launch(`etcd --data-dir etcd --unsafe-no-fsync --initial-cluster default=${PEERS}
      --listen-client-urls ${ETCD} --advertise-client-urls ${ETCD}
      --listen-peer-urls ${PEERS} --initial-advertise-peer-urls ${PEERS}`);
    // No controller has to make service accounts, or to lift a new node's taint.
    this.launch(`kube-apiserver --etcd-servers ${ETCD} --bind-address 127.0.0.1
      --advertise-address 127.0.0.1 --endpoint-reconciler-type none
      --tls-cert-file certificate --tls-private-key-file key --token-auth-file tokens
      --authorization-mode RBAC --service-account-issuer ${API}
      --service-account-key-file key --service-account-signing-key-file key
      --service-cluster-ip-range 10.96.0.0/24
      --disable-admission-plugins ServiceAccount,TaintNodesByCondition`);
    await eventually(() => this.run("kubectl get --raw /readyz").catch(() => false));
  }

  /** `line` is split at spaces. */
  async run(line, ...more) {
    const [program, ...words] = line.split(/\s+/);
    const options = { cwd: this.folder, env: this.env };
    return (await promisify(execFile)(program, [...words, ...more], options)).stdout.trim();
  }

  launch(line) {
    const [program, ...words] = line.split(/\s+/);
    this.programs.push(spawn(program, words, { cwd: this.folder, stdio: "ignore" }));
  }

  async create(...items) {
    this.write("objects.json", JSON.stringify({ apiVersion: "v1", kind: "List", items }));
    await this.run("kubectl create --validate=false -f objects.json");
  }

  async stop() {
    await this.stopServer();
    for (const program of this.programs) program.kill("SIGKILL");
    await super.stop();
  }
}

export function object(kind, name, namespace, rest) {
  return { apiVersion: "v1", kind, metadata: { name, namespace }, ...rest };
}

export function node(name, cpu) {
  const room = { cpu, memory: "64Gi", pods: 110 };
  const conditions = [{ type: "Ready", status: "True" }];
  return object("Node", name, undefined, {
    status: { capacity: room, allocatable: room, conditions },
  });
}

export function pod(name, namespace, cpu, more) {
  const containers = [{ name: "main", image: "work", resources: { requests: { cpu } } }];
  return object("Pod", name, namespace, { spec: { schedulerName: "allot", containers, ...more } });
}

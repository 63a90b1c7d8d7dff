apiVersion: v2
name: allot
description: Schedules pods with queues, guarantees, gangs and preemption
type: application
version: 0.2.0
appVersion: 0.2.0

// What the script of an agent with `signals` or `schedules` can also see.

interface Host {
  /** Send a signal to one of `peers`. It settles once the signal is stored, without waiting for its handler. */
  signal(agent: string, name: string, data?: Json): Promise<null>;
}

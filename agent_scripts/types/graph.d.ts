// What graph.js and its handlers tell each other.

/** A node to run. For a Send, also the number of the result that holds its input, and its place there. */
type GraphTask = [node: string] | [node: string, sender: number, place: number];

/** Where the graph may go from a node, a route or the start. */
interface GraphExit {
  /** The number of the result, by which the host finds its patches and Sends. */
  at: number;
  next?: string[];
  sends?: string[];
  /** The joins that wait for this node. */
  joins?: [name: string, size: number, target: string][];
  /** How many routes the node has. They have not run yet. */
  routes?: number;
}

/** All that a run needs to go on from between two steps. */
type GraphPosition = {
  step: number;
  /** The number of the last result whose patches this step sees. */
  merged: number;
  tasks: GraphTask[];
  /** The nodes that have reached each join which still waits. */
  joins: [name: string, arrived: string[]][];
};

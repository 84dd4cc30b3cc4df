package detect

// A rank may have any number of operations between the event that another rank waits for
// and the one that it waits for itself. It sends the coordinator only their ends, and finds
// what lies between again if they turn out to be on a cycle.

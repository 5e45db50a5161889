package reconcile

// KindProvisioningRequest occurs only in audit records and admission reviews. Its writes are enqueued as KindPod
// without a name, since each planning pass lists all ProvisioningRequests.
const KindProvisioningRequest Kind = "provisioningrequests"

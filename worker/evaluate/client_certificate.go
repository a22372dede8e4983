package evaluate

import (
	"context"

	"github.com/countersign/countersign/worker/evidence/recovery"
)

func (e *Evaluator) newRecoverySource() recovery.Source {
	return recovery.Source{Client: e.client, Cache: e.Cache, Records: e.options.Records}
}

// FindClientCertificate returns the client certificate of node that expires last, among the cluster's CSRs and the
// records, or nil if there is none.
func (e *Evaluator) FindClientCertificate(ctx context.Context, node string) (*recovery.ClientCertificate, error) {
	return e.newRecoverySource().FindClientCertificate(ctx, node)
}

package worker

import (
	"context"

	"github.com/rs/zerolog"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/worker/certificates"
	"github.com/countersign/countersign/worker/evidence/kubelet"
)

// issuerDescriber compares issuers with the cluster's CA bundle. If the bundle is unreadable, it logs the error and
// uses the last known one, so that the error delays no outcome.
type issuerDescriber struct {
	trust *kubelet.Trust
	log   zerolog.Logger
}

// setIssuer sets data.Issuer and data.IssuerTrusted.
func (d *issuerDescriber) setIssuer(ctx context.Context, data *events.Data, issuer events.Issuer) {
	trusted, err := d.trust.HasKeyID(ctx, issuer.KeyID)
	d.logError(err)
	data.Issuer = issuer
	data.IssuerTrusted = trusted
}

func (d *issuerDescriber) listTrustedKeyIDs(ctx context.Context) []string {
	keyIDs, err := d.trust.ListKeyIDs(ctx)
	d.logError(err)
	return keyIDs
}

func (d *issuerDescriber) logError(err error) {
	if err != nil {
		d.log.Warn().Err(err).Msg("CA bundle is unreadable; certificates from a removed CA may not be reported")
	}
}

// newCertificateCollector returns the collector of the certificate metrics.
func newCertificateCollector(
	ctx context.Context, config *Config, reader *inventoryReader, issuers *issuerDescriber,
) certificates.Collector {
	cached := config.Evaluator.Cache
	return func() (certificates.Report, bool) {
		inventory := reader.current.Load()
		if inventory == nil || cached.Err() != nil {
			return certificates.Report{}, false
		}
		return inventory.BuildReport(&certificates.Snapshot{
			Now: config.Client.Now(), Nodes: cached.Nodes.List(), CSRs: cached.CSRs.List(),
			ValidCount:    int(reader.validCount.Load()),
			TrustedKeyIDs: issuers.listTrustedKeyIDs(ctx), IsUnrecordedExpected: cached.CSRs.WasRecentlyIssued,
		}), true
	}
}

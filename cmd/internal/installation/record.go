// Package installation finds what the chart has installed in a cluster: its pods, its policy and its record.
package installation

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/rs/zerolog"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/countersign/countersign/events"
	"github.com/countersign/countersign/events/embedded"
	"github.com/countersign/countersign/events/kube"
	"github.com/countersign/countersign/events/natsclient"
	"github.com/countersign/countersign/events/record"
	"github.com/countersign/countersign/events/record/replication"
)

// Finder locates a record. It tries, in order: Server, StateDir, the installation in the cluster, and the cluster's
// state directory on this machine.
type Finder struct {
	Server natsclient.Server
	// StateDir is a list of directories, separated as in PATH.
	StateDir  string
	Kube      kube.Options
	Namespace Namespace
	Names     events.Names
	Log       zerolog.Logger
}

// Open opens the record.
func (f *Finder) Open(ctx context.Context) (*record.Record, error) {
	if f.Server.URL != "" {
		conn, err := natsclient.Dial(f.Server, f.Log)
		if err != nil {
			return nil, err
		}
		source, err := replication.OpenSource(ctx, conn, f.Names, "NATS at "+f.Server.String())
		if err != nil {
			return nil, err
		}
		return &record.Record{Sources: []*record.Source{source}}, nil
	} else if f.StateDir != "" {
		return f.openStateDirs(ctx, filepath.SplitList(f.StateDir)...)
	}
	client, err := kube.Connect(f.Kube)
	var clusterID string
	if err == nil {
		clusterID, err = client.GetClusterID(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%w (or select the record with --state-dir or --nats-url)", err)
	}
	installed, installedErr := f.openPods(ctx, client)
	if !errors.Is(installedErr, errNotInstalled) {
		return installed, installedErr
	}
	directory, err := GetDefaultStateDir(clusterID)
	if err != nil {
		return nil, err
	}
	local, err := f.openStateDirs(ctx, string(directory))
	if errors.Is(err, record.ErrNoRecord) {
		return nil, fmt.Errorf("%w, and %w: pass -n, --state-dir or --nats-url", err, installedErr)
	}
	return local, err
}

func (f *Finder) openStateDirs(ctx context.Context, directories ...string) (*record.Record, error) {
	r := &record.Record{}
	for _, directory := range slices.Compact(slices.Sorted(slices.Values(directories))) {
		if err := f.addStateDir(ctx, r, embedded.StateDir(directory)); err != nil {
			r.Close()
			return nil, err
		}
	}
	return r, nil
}

// OpenInstalledRecord opens only the record of the installation in the cluster. Without one, the record has no sources.
func (f *Finder) OpenInstalledRecord(ctx context.Context) (*record.Record, error) {
	client, err := kube.Connect(f.Kube)
	if err != nil {
		return nil, err
	}
	r, err := f.openPods(ctx, client)
	if errors.Is(err, errNotInstalled) && !apierrors.IsForbidden(err) {
		return &record.Record{}, nil
	}
	return r, err
}

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/countersign/countersign/test/harness"
)

// startReplicas starts three replicas of one record.
func (s *chaosRun) startReplicas() {
	for i := range 3 {
		r := harness.NewReplica(s.Cluster, fmt.Sprint("cp-", i), "--verify-timeout", "5s")
		s.replicas = append(s.replicas, r)
		s.processes = append(s.processes, r.Process)
	}
	s.audit = s.replicas[0].NewAuditCommand()
	s.faults = []func() string{s.killProcess, s.pauseProcess, s.wipeDisk, s.damageDisk, s.restoreEtcd}
}

// waitForReplication waits until every replica has each outcome that any replica has now, and returns their IDs.
func (s *chaosRun) waitForReplication() (ids []string) {
	for _, r := range s.replicas {
		s.WaitFor("the record of "+r.Name+" to be readable", func() error {
			s.restartExitedProcesses()
			ids = append(ids, listOutcomeIDs(s.testEnv, r.NewAuditCommand())...)
			return nil
		})
	}
	ids = slices.Compact(slices.Sorted(slices.Values(ids)))
	for _, r := range s.replicas {
		waitForOutcomeIDs(s.testEnv, r.NewAuditCommand(), ids)
	}
	return ids
}

// modifyStateDir applies modify to the state directory of a killed replica, and asserts that the replica recovers every
// replicated outcome. It first pauses the load, because the newest decisions exist on only one replica.
func (s *chaosRun) modifyStateDir(modify func(stateDir string)) string {
	r := pickRandomElement(s, s.replicas)
	replicatedIDs := func() []string {
		s.loadMutex.Lock()
		defer s.loadMutex.Unlock()
		s.waitForInvariants()
		ids := s.waitForReplication()
		r.Kill()
		return ids
	}()
	modify(r.StateDir)
	s.sleepRandomDuration(2 * time.Second)
	r.Restart()
	waitForOutcomeIDs(s.testEnv, r.NewAuditCommand(), replicatedIDs)
	return r.Name
}

func (s *chaosRun) wipeDisk() string {
	return "wiped the disk of " + s.modifyStateDir(func(stateDir string) { harness.CheckError(os.RemoveAll(stateDir)) })
}

// damageDisk changes one byte of the database or its write-ahead log, or truncates the file.
func (s *chaosRun) damageDisk() string {
	name := pickRandomElement(s, []string{"record.db", "record.db-wal"})
	fraction := s.random.Float64()
	truncate := s.random.IntN(2) == 0
	return "damaged " + name + " of " + s.modifyStateDir(func(stateDir string) {
		path := filepath.Join(stateDir, name)
		content := append(harness.Must(os.ReadFile(path)), 0)
		offset := int(fraction * float64(len(content)))
		content[offset]++
		if truncate {
			content = content[:offset]
		}
		harness.CheckError(os.WriteFile(path, content, 0o600))
	})
}

func (s *chaosRun) restoreEtcd() string {
	restore := s.SnapshotEtcd()
	s.processes[0].Restart() // the signer, whose reconnection backoff is up to a minute
	s.sleepRandomDuration(4 * time.Second)
	restore()
	s.processes[0].Restart()
	return "restored etcd"
}

//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// TestGuidesFromInstallToRecovery follows four guides in their order, on one installation.
func TestGuidesFromInstallToRecovery(t *testing.T) {
	u := newUser(t)
	bucket, offsite := cluster.NewBucket(t), cluster.NewBucket(t)
	legacy, legacyDigest := u.pushRunnable("legacy")
	u.awaitAvailable(u.deploy(u.newPod(legacy)))
	web, webDigest := u.pushRunnable("web")
	cluster.ExpectInstall(t)
	values := []string{
		"registry.example.com/imagevault", "system.test/imagevault",
		"--set image.tag=dev", "--set image.tag=dev --set-file trustedCA=" + cluster.CAFile(t),
		"my-images", bucket, "offsite-images", offsite,
		"https://s3.example.com", cluster.S3Endpoint, "https://s3.example.net", cluster.S3Endpoint,
		"MY_KEY", cluster.Login, "MY_SECRET", cluster.Password, "OFFSITE_KEY", cluster.Login, "OFFSITE_SECRET", cluster.Password,
		"shop", u.namespace, "nginx:1.27", web, "new.example.com", "system.test",
		"0 2 * * *", "@every 5s", "keepLast: 30", "keepLast: 2",
	}

	u.step("start", func(u *user) {
		g := openGuide(u.t, "start.md", values...)
		require.Contains(u.t, g.run("Scan"), "A backup will take")
		g.run("Install")
		require.Contains(u.t, g.run("Check"), legacy)
	})
	u.step("policy", func(u *user) { followPolicyGuide(u, openGuide(u.t, "policy.md", values...), web) })

	var before time.Time
	u.step("prepare", func(u *user) {
		g := openGuide(u.t, "prepare.md", values...)
		g.run("Turn on rescue")
		g.run("Take a snapshot every night")
		g.run("Keep a second copy")
		first := u.awaitScheduledRun(time.Time{})
		u.awaitScheduledRun(first.LastScheduleTime.Time)
		u.suspendAndReplicate()
		before = time.Now()

		// The tag moves, so that only the right snapshot restores the first digest.
		moved := lab.PushRunnable(u.t, web)
		pod := u.newPod(web)
		pod.Spec.Containers[0].ImagePullPolicy = corev1.PullAlways
		u.add(pod)
		kubetest.Await(u.t, u, u.record(web), func(image *v1alpha1.ClusterImage) bool {
			return image.Status.Digest == moved && time.Now().Unix() > before.Unix()
		})
		kubetest.Edit(u.t, u, nightly, func(schedule *v1alpha1.ExportSchedule) { schedule.Spec.Suspend = false })
		u.awaitScheduledRun(before)
		require.NotContains(u.t, u.suspendAndReplicate(), first.LastSnapshot)
		g.run("Check it")
		report, err := os.ReadFile(filepath.Join(g.dir, "report.html"))
		require.NoError(u.t, err)
		require.Contains(u.t, string(report), web)
	})

	cluster.Stop(t, "registry")
	cluster.MC(t, "rb", "--force", "s3/"+bucket)
	u.step("recover", func(u *user) {
		g := openGuide(u.t, "recover.md", append(values, "2027-01-05T12:00:00Z", before.Format(time.RFC3339))...)
		cluster.Kubectl(u.t, "label", "namespace", u.namespace, "backup-") // the lost store can admit nothing
		g.write("manifests/kustomization.yaml", "resources: [pod.yaml]\n")
		g.write("manifests/pod.yaml", fmt.Sprintf(
			"{apiVersion: v1, kind: Pod, metadata: {name: restored, namespace: %s}, spec: {containers: [{name: web, image: %q}]}}", u.namespace, web))
		g.run("Open the store")
		ran := g.run("See what ran")
		require.Contains(u.t, ran, "Deployment/web")
		require.NotContains(u.t, ran, cluster.Image, "that is in another namespace")
		g.run("Fill a new registry")
		for image, digest := range map[string]string{legacy: legacyDigest, web: webDigest} {
			require.Equal(u.t, digest, lab.Pull(u.t, "system.test/restored/"+image), image)
		}
		pod := u.awaitRunning(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: "restored"}})
		require.Equal(u.t, "system.test/restored/"+web, pod.Spec.Containers[0].Image)
	})
}

func followPolicyGuide(u *user, g *guide, web string) {
	g.run("Warn first")
	warned, _ := u.pushRunnable("warned")
	u.add(kubetest.Controller(u.t, u.namespace, "Deployment", "warned", warned, "replicas: 1"))
	u.awaitEvent("ImageNotExported", warned)
	u.awaitExported(warned)
	require.Contains(u.t, g.run("Find what would be held back"), warned)
	g.run("Hold pods back")
	u.awaitEvent("WaitingForExport", web)
	g.run("Know the way out")
}

var nightly = &v1alpha1.ExportSchedule{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}}

// awaitScheduledRun waits for the success of a run that was created after a time.
func (u *user) awaitScheduledRun(after time.Time) v1alpha1.ExportScheduleStatus {
	u.t.Helper()
	return kubetest.Await(u.t, u, nightly, func(schedule *v1alpha1.ExportSchedule) bool {
		export := &v1alpha1.ClusterImageExport{}
		return schedule.Status.LastSnapshot != "" &&
			u.Get(u.t.Context(), client.ObjectKey{Name: schedule.Status.LastSnapshot}, export) == nil && export.CreationTimestamp.After(after)
	}).Status
}

// suspendAndReplicate suspends the schedule, and waits until the store has only its last two snapshots and the replica has
// those too. It returns their names.
func (u *user) suspendAndReplicate() (kept []string) {
	u.t.Helper()
	kubetest.Edit(u.t, u, nightly, func(schedule *v1alpha1.ExportSchedule) { schedule.Spec.Suspend = true })
	kubetest.Await(u.t, u, nightly, func(schedule *v1alpha1.ExportSchedule) bool {
		return kube.Ready(schedule.Status.Conditions).Reason == "Suspended"
	})
	kubetest.Eventually(u.t, "the older snapshots are deleted", func() bool {
		var exports v1alpha1.ClusterImageExportList
		require.NoError(u.t, u.List(u.t.Context(), &exports))
		kept = nil
		for _, export := range exports.Items {
			if export.Status.Phase == v1alpha1.PhaseExported && export.DeletionTimestamp == nil {
				kept = append(kept, export.Name)
			}
		}
		return len(exports.Items) == 2 && len(kept) == 2
	})
	require.ElementsMatch(u.t, kept, snapshotsIn(u.t, "default"))
	kubetest.EventuallySlowly(u.t, "the replica has the kept snapshots", func() bool {
		return sets.New(snapshotsIn(u.t, "offsite")...).HasAll(kept...)
	})
	return kept
}

func snapshotsIn(t *testing.T, store string) (names []string) {
	var snapshots []struct{ Name string }
	require.NoError(t, json.NewDecoder(strings.NewReader(cluster.Run(t, program, "list", "--snapshots", "-o", "json", "--imagestore", store))).Decode(&snapshots))
	for _, snapshot := range snapshots {
		names = append(names, snapshot.Name)
	}
	return names
}

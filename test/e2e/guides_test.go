//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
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
		before = u.awaitScheduledRun(first.LastScheduleTime.Time).LastSuccessfulTime.Time

		// The tag moves, so that only the right snapshot restores the first digest.
		moved := lab.PushRunnable(u.t, web)
		pod := u.newPod(web)
		pod.Spec.Containers[0].ImagePullPolicy = corev1.PullAlways
		u.add(pod)
		kubetest.Await(u.t, u, u.record(web), func(image *v1alpha1.ClusterImage) bool { return image.Status.Digest == moved })
		u.awaitScheduledRun(time.Now())
		cluster.Kubectl(u.t, "patch", "exportschedule/nightly", "--type=merge", "-p", `{"spec": {"suspend": true}}`)

		kept := u.awaitKeptSnapshots(2)
		require.NotContains(u.t, kept, first.LastSnapshot)
		require.ElementsMatch(u.t, kept, snapshotsIn(u.t, "default"))
		kubetest.EventuallySlowly(u.t, "the replica has the kept snapshots", func() bool {
			replicated := snapshotsIn(u.t, "offsite")
			return slices.Contains(replicated, kept[0]) && slices.Contains(replicated, kept[1])
		})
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
	awaitEvent := func(reason string) {
		kubetest.EventuallySlowly(u.t, "the event "+reason, func() bool {
			return cluster.Kubectl(u.t, "get", "events", "-n", u.namespace, "--field-selector", "reason="+reason, "-o", "name") != ""
		})
	}
	g.run("Warn first")
	warned, _ := u.pushRunnable("warned")
	u.add(kubetest.Controller(u.t, u.namespace, "Deployment", "warned", warned, "replicas: 1"))
	awaitEvent("ImageNotExported")
	u.awaitExported(warned)
	require.Contains(u.t, g.run("Find what would be held back"), warned)
	g.run("Hold pods back")
	require.Equal(u.t, v1alpha1.PhaseExported, u.awaitExported(web).Status.Phase)
	awaitEvent("WaitingForExport")
	g.run("Know the way out")
}

// awaitScheduledRun waits for the success of a run that was scheduled after a time.
func (u *user) awaitScheduledRun(after time.Time) v1alpha1.ExportScheduleStatus {
	u.t.Helper()
	schedule := &v1alpha1.ExportSchedule{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}}
	return kubetest.Await(u.t, u, schedule, func(schedule *v1alpha1.ExportSchedule) bool {
		export := &v1alpha1.ClusterImageExport{}
		return schedule.Status.LastSnapshot != "" &&
			u.Get(u.t.Context(), client.ObjectKey{Name: schedule.Status.LastSnapshot}, export) == nil && export.CreationTimestamp.After(after)
	}).Status
}

// awaitKeptSnapshots waits until the cluster has exactly so many exports, all of them complete, and returns their names.
func (u *user) awaitKeptSnapshots(count int) (names []string) {
	u.t.Helper()
	kubetest.Eventually(u.t, "the older snapshots are deleted", func() bool {
		var exports v1alpha1.ClusterImageExportList
		require.NoError(u.t, u.List(u.t.Context(), &exports))
		names = nil
		for _, export := range exports.Items {
			if export.Status.CompletionTime != nil && export.DeletionTimestamp == nil {
				names = append(names, export.Name)
			}
		}
		return len(exports.Items) == count && len(names) == count
	})
	return names
}

func snapshotsIn(t *testing.T, store string) (names []string) {
	var snapshots []struct{ Name string }
	require.NoError(t, json.NewDecoder(strings.NewReader(cluster.Run(t, program, "list", "--snapshots", "-o", "json", "--imagestore", store))).Decode(&snapshots))
	for _, snapshot := range snapshots {
		names = append(names, snapshot.Name)
	}
	return names
}

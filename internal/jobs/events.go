package jobs

import (
	"context"
	"io"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/imagevault/imagevault/internal/work"
)

// followTimeout ends a stream now and then, since one that has broken looks like a Job with nothing to say.
const followTimeout = 5 * time.Minute

// FollowLog streams the log of a Job's pod from its start. The stream may end before the Job does.
func FollowLog(ctx context.Context, pods corev1client.PodInterface, pod string, read func(log io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	return readLog(ctx, pods, pod, true, read)
}

// ReadEvents calls handle for each event that an ended Job has logged.
func ReadEvents(ctx context.Context, pods corev1client.PodInterface, job *Job, handle func(work.Event)) error {
	if job.state().Terminated == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	return readLog(ctx, pods, job.Pod.Name, false, func(log io.Reader) error { return work.ReadEvents(log, handle) })
}

func readLog(ctx context.Context, pods corev1client.PodInterface, pod string, follow bool, read func(io.Reader) error) error {
	log, err := pods.GetLogs(pod, &corev1.PodLogOptions{Container: ContainerName, Follow: follow}).Stream(ctx)
	if err != nil {
		return err
	}
	defer log.Close()
	return read(log)
}

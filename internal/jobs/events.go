package jobs

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/imagevault/imagevault/internal/work"
)

const (
	// eventTailLines has room for several lines about each image of a Job.
	eventTailLines = 128
	eventTailBytes = 128 << 10
)

// LastEvents reads the end of the log of a Job's pod, and returns the last event there about each image.
func LastEvents(ctx context.Context, pods corev1client.PodInterface, pod string) (map[int]work.Event, error) {
	ctx, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	options := &corev1.PodLogOptions{Container: ContainerName, TailLines: new(int64(eventTailLines)), LimitBytes: new(int64(eventTailBytes))}
	tail, err := pods.GetLogs(pod, options).Do(ctx).Raw()
	if err != nil {
		return nil, err
	}
	return work.LastEvents(tail), nil
}

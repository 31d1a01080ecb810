package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Every decision lists the metadata of all the group's pods, only to find the few that differ from the cache. Decoding
// all of it, with its managed fields, would be the largest cost of a rollout. So this file reads just three fields.

// listedPod is an item of a list of pods' metadata.
type listedPod struct {
	name, version string
	uid           types.UID
	// encoded is the ObjectMeta in protobuf. It is valid only while the item is visited.
	encoded []byte
}

// metadata decodes the rest.
func (p listedPod) metadata() (*metav1.ObjectMeta, error) {
	meta := &metav1.ObjectMeta{}
	return meta, meta.Unmarshal(p.encoded)
}

const (
	asMetadata     = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	acceptMetadata = "application/vnd.kubernetes.protobuf" + asMetadata + ",application/json" + asMetadata
	// protobufPrefix comes before a runtime.Unknown, which holds the list.
	protobufPrefix = "k8s\x00"
)

// The numbers of fields, from the generated.proto files of k8s.io/apimachinery.
const (
	unknownRaw                             = 2
	listItems                              = 2
	itemMetadata                           = 1
	metaName, metaUID, metaResourceVersion = 1, 5, 6
)

var listBuffers = sync.Pool{New: func() any { return &bytes.Buffer{} }}

// eachListedPod lists the pods that a selector matches. After an error, the pods that it has visited mean nothing.
func (c *Cluster) eachListedPod(ctx context.Context, namespace, selector string, visit func(listedPod) error) error {
	body, err := c.Core.RESTClient().Get().Namespace(namespace).Resource("pods").Param("labelSelector", selector).
		SetHeader("Accept", acceptMetadata).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	buffer := listBuffers.Get().(*bytes.Buffer) //nolint:forcetypeassert // the pool's type
	defer listBuffers.Put(buffer)
	buffer.Reset()
	if _, err := buffer.ReadFrom(body); err != nil {
		return err
	}
	return decodePodList(buffer.Bytes(), visit)
}

func decodePodList(body []byte, visit func(listedPod) error) error {
	envelope, isProtobuf := bytes.CutPrefix(body, []byte(protobufPrefix))
	if !isProtobuf {
		return decodeJSONPodList(body, visit)
	}
	list, err := fieldOf(envelope, unknownRaw)
	if err != nil {
		return err
	}
	return eachField(list, func(number protowire.Number, item []byte) error {
		if number != listItems {
			return nil
		}
		pod, err := decodeListedPod(item)
		if err != nil {
			return err
		}
		return visit(pod)
	})
}

func decodeListedPod(item []byte) (pod listedPod, err error) {
	if pod.encoded, err = fieldOf(item, itemMetadata); err != nil {
		return pod, err
	}
	err = eachField(pod.encoded, func(number protowire.Number, value []byte) error {
		switch number {
		case metaName:
			pod.name = string(value)
		case metaUID:
			pod.uid = types.UID(value)
		case metaResourceVersion:
			pod.version = string(value)
		}
		return nil
	})
	return pod, err
}

// decodeJSONPodList is for a proxy that does not pass protobuf on.
func decodeJSONPodList(body []byte, visit func(listedPod) error) error {
	var list metav1.PartialObjectMetadataList
	if err := json.Unmarshal(body, &list); err != nil {
		return fmt.Errorf("%w: %w", errNotAList, err)
	}
	if list.Kind != "PartialObjectMetadataList" && list.Kind != "PodList" {
		return errNotAList
	}
	for _, item := range list.Items {
		encoded, err := item.ObjectMeta.Marshal()
		if err == nil {
			err = visit(listedPod{name: item.Name, version: item.ResourceVersion, uid: item.UID, encoded: encoded})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var errNotAList = errors.New("the answer is not a whole list of pods")

// fieldOf returns a field that a protobuf message has to have.
func fieldOf(message []byte, wanted protowire.Number) (found []byte, err error) {
	err = eachField(message, func(number protowire.Number, value []byte) error {
		if number == wanted {
			found = value
		}
		return nil
	})
	if err == nil && found == nil {
		err = errNotAList
	}
	return found, err
}

// eachField visits the fields of a protobuf message that are strings or messages.
func eachField(message []byte, visit func(number protowire.Number, value []byte) error) error {
	for len(message) > 0 {
		number, kind, length := protowire.ConsumeField(message)
		if length < 0 {
			return fmt.Errorf("%w: %w", errNotAList, protowire.ParseError(length))
		}
		if kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(message)
			value, _ := protowire.ConsumeBytes(message[tagLength:])
			if err := visit(number, value); err != nil {
				return err
			}
		}
		message = message[length:]
	}
	return nil
}

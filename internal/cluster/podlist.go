package cluster

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"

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

// eachListedPod lists the pods that a selector matches. After an error, the pods that it has visited mean nothing.
func (c *Cluster) eachListedPod(ctx context.Context, namespace, selector string, visit func(listedPod) error) error {
	body, err := c.Core.RESTClient().Get().Namespace(namespace).Resource("pods").Param("labelSelector", selector).
		SetHeader("Accept", acceptMetadata).Stream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	return decodePodList(bufio.NewReader(body), visit)
}

// decodePodList holds one item at a time, since the list of a large group has several megabytes.
func decodePodList(body *bufio.Reader, visit func(listedPod) error) error {
	if prefix, _ := body.Peek(len(protobufPrefix)); string(prefix) != protobufPrefix {
		return decodeJSONPodList(body, visit)
	}
	_, _ = body.Discard(len(protobufPrefix)) // Peek has buffered it.
	list, err := skipTo(body, unknownRaw)
	if err != nil {
		return err
	}
	var value bytes.Buffer
	for left := list.length; left > 0; {
		field, err := readHeader(body)
		if err != nil {
			return err
		}
		left -= field.size + field.length
		value.Reset()
		if _, err := io.CopyN(&value, body, int64(field.length)); err != nil {
			return fmt.Errorf("%w: %w", errNotAList, err)
		}
		if field.number != listItems {
			continue
		}
		pod, err := decodeListedPod(value.Bytes())
		if err == nil {
			err = visit(pod)
		}
		if err != nil {
			return err
		}
	}
	_, err = io.Copy(io.Discard, body) // Over HTTP/1.1, the connection is used again only if the answer is read in full.
	return err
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
func decodeJSONPodList(body io.Reader, visit func(listedPod) error) error {
	var list metav1.PartialObjectMetadataList
	text, err := io.ReadAll(body)
	if err == nil {
		err = json.Unmarshal(text, &list)
	}
	if err != nil {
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

// header is what comes before the value of a protobuf field that is a string or a message. The envelope and the list
// have no other fields.
type header struct {
	number protowire.Number
	// size is the bytes of the header, and length those of the value.
	size, length int
}

func readHeader(body *bufio.Reader) (header, error) {
	next, readErr := body.Peek(2 * binary.MaxVarintLen32) // The end of the answer may be nearer than that.
	number, kind, tagSize := protowire.ConsumeTag(next)
	length, lengthSize := protowire.ConsumeVarint(next[max(tagSize, 0):])
	if tagSize < 0 || lengthSize < 0 || kind != protowire.BytesType || length > math.MaxInt32 {
		return header{}, fmt.Errorf("%w: %w", errNotAList, cmp.Or(readErr, errors.New("a field is malformed")))
	}
	size, err := body.Discard(tagSize + lengthSize)
	return header{number, size, int(length)}, err
}

// skipTo reads up to the value of a field.
func skipTo(body *bufio.Reader, wanted protowire.Number) (header, error) {
	for {
		field, err := readHeader(body)
		if err != nil || field.number == wanted {
			return field, err
		}
		if _, err := body.Discard(field.length); err != nil {
			return field, fmt.Errorf("%w: %w", errNotAList, err)
		}
	}
}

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

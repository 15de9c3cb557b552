# Synthesis puts the settings' container.base_image in place of BASE_IMAGE. No step runs inside the image, so a machine
# of any architecture can build it.
FROM BASE_IMAGE
COPY python /opt/python
COPY task /var/task
WORKDIR /var/task
ENV PYTHONPATH=/opt/python
ENV PYTHONUNBUFFERED=1
# glibc would otherwise keep the memory of large bodies in an arena for each of many threads.
ENV MALLOC_ARENA_MAX=1
USER 65534:65534
CMD ["python3", "-m", "main"]

import torch.distributed as dist


def init_custom_process_group(group_name, **options):
    """SGLang's makes a group beside the default one. Nothing here has a default one."""
    if dist.is_initialized():
        dist.destroy_process_group()
    dist.init_process_group(**options)
